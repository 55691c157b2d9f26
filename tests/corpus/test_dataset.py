import cv2
import numpy as np
import pytest

from cadnode.corpus.dataset import load_corpus
from cadnode.errors import CadnodeError
from tests.support.corpus import write_corpus, write_dicom_corpus
from tests.support.images import SPACING


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "corpus")


def test_load_corpus_accepts_spreadsheet_formatting(corpus):
    expected = load_corpus(corpus)
    table = corpus / "images.csv"
    text = table.read_text().replace(",1\n", ",1.0\n").replace(",", " ; ")
    text = (
        text.replace("image_id", "Image ID")
        .replace("digital", "Digital")
        .replace(f" {SPACING} ", f" {SPACING} ".replace(".", ","))
    )
    table.write_text(f"Our images\n{text}\n;;;\n", "utf-8-sig", newline="\r\n")
    assert load_corpus(corpus) == expected
    assert [len(image.labels) for image in expected] == [0, 1] * 4


def test_findings_csv_is_required_only_with_findings_complete(corpus):
    (corpus / "findings.csv").unlink()
    with pytest.raises(CadnodeError, match=r"findings\.csv: No such file"):
        load_corpus(corpus)
    table = corpus / "images.csv"
    table.write_text(table.read_text().replace("birads,findings_complete", "remark,malignant"))
    assert [image.is_labelled for image in load_corpus(corpus)] == [True] * 8


def test_load_mammogram_rejects_truncated_image(corpus):
    path = corpus / "0RCC.png"
    _, jpeg = cv2.imencode(".jpg", (cv2.imread(str(path), cv2.IMREAD_ANYDEPTH) >> 4).astype(np.uint8))
    path.write_bytes(jpeg[: len(jpeg) // 2])
    with pytest.raises(CadnodeError, match=r"0RCC\.png: It is corrupt or cut short"):
        load_corpus(corpus)[0].load_mammogram()


def test_avif_image_is_loaded_and_its_boxes_are_validated(corpus):
    pixels = (cv2.imread(str(corpus / "0LCC.png"), cv2.IMREAD_ANYDEPTH) >> 4).astype(np.uint8)
    cv2.imwrite(str(corpus / "0LCC.avif"), pixels, [cv2.IMWRITE_AVIF_QUALITY, 100])
    table = corpus / "images.csv"
    table.write_text(table.read_text().replace("0LCC.png", "0LCC.avif"))
    [image] = [image for image in load_corpus(corpus) if image.file.suffix == ".avif"]
    assert np.array_equal(image.load_mammogram().pixels, pixels)

    (corpus / "findings.csv").write_text("image_id,kind,x0,y0,x1,y1\n0LCC,mass,9000,0,9010,10\n")
    with pytest.raises(CadnodeError, match=f"{pixels.shape[1]} pixels wide"):
        load_corpus(corpus)


@pytest.mark.parametrize("write", [write_corpus, write_dicom_corpus])
def test_load_corpus_rejects_box_only_if_centre_is_outside_image(tmp_path, write):
    corpus = write(tmp_path / "corpus")
    first = load_corpus(corpus)[0]
    height, width = first.load_mammogram().pixels.shape

    def load_corpus_with_boxes(*centres):
        rows = [f"{first.image_id},mass,{x - 20},{y - 20},{x + 20},{y + 20}\n" for x, y in centres]
        (corpus / "findings.csv").write_text("image_id,kind,x0,y0,x1,y1\n" + "".join(rows))
        return load_corpus(corpus)

    inside, _ = load_corpus_with_boxes((1, 1), (width - 1, height - 1))[0].labels
    assert inside.box.tolist() == [-19, -19, 21, 21]
    outside = [(-1, 50), (50, -1), (width + 1, 50), (50, height + 1)]
    with pytest.raises(CadnodeError) as error:
        load_corpus_with_boxes(*outside)
    for number, (centre, line) in enumerate(zip(outside, str(error.value).splitlines(), strict=True), 2):
        assert f"findings.csv, line {number}: the box's centre {centre} lies outside {first.image_id}" in line
        assert f"{width} pixels wide and {height} high" in line


def test_load_corpus_reports_all_errors_together(corpus):
    images = corpus / "images.csv"
    images.write_text(images.read_text().replace("0LCC.png,digital", "0LCC.png,analogue").replace("1RMLO,", "1RCC,"))
    (corpus / "0RCC.png").unlink()
    (corpus / "0RMLO.png").write_text("not an image")
    (corpus / "1LCC.png").write_bytes(bytes(128) + b"DICM")
    findings = corpus / "findings.csv"
    findings.write_text(findings.read_text().replace("0LMLO,mass", "0LMLO,lump").replace("1LMLO", "1XMLO"))
    with pytest.raises(CadnodeError) as error:
        load_corpus(corpus)
    expected = [
        "images.csv, line 2: the file 0RCC.png does not exist",
        'images.csv, line 3: acquisition is "analogue"',
        "images.csv, line 4: the file 0RMLO.png is not an image",
        "images.csv, line 8: image_id 1RCC is duplicated. It first occurs on line 6",
        'findings.csv, line 3: kind is "lump"',
        "findings.csv, line 5: image_id 1XMLO is not in images.csv",
        "1LCC.png: ",
    ]
    for message, line in zip(expected, str(error.value).splitlines(), strict=True):
        assert message in line


@pytest.mark.parametrize(
    ("table", "old", "new", "message"),
    [
        ("images.csv", "patient_id", "patient", "Missing: patient_id"),
        ("images.csv", f"digital,{SPACING}", "digital,fine", "line 2: row_spacing_mm"),
        ("images.csv", f"digital,{SPACING}", "digital,0,25", "line 2: more cells"),
        ("images.csv", ",1,1\n", "\n", "line 2: fewer cells"),
        ("images.csv", f"digital,{SPACING}", "digital,", "0RCC is not a DICOM file, so it needs row_spacing_mm"),
        ("images.csv", "birads", "patient_orientation", "line 2: patient_orientation .* two directions"),
        ("images.csv", "p1,", "p0,", "patient p0 is in two folds"),
        ("images.csv", "0RCC.png", "gone.png", "gone.png"),
        ("images.csv", "0RMLO,", "0RCC,", "is duplicated"),
        ("findings.csv", "0LCC", "0XCC", "0XCC is not in images.csv"),
        ("findings.csv", "mass", "lump", "line 2: kind"),
    ],
)
def test_load_corpus_rejects_invalid_table_with_cause(corpus, table, old, new, message):
    (corpus / table).write_text((corpus / table).read_text().replace(old, new))
    with pytest.raises(CadnodeError, match=message):
        load_corpus(corpus)
