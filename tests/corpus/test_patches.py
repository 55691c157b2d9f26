import pytest

from cadnode.corpus.dataset import load_corpus
from cadnode.corpus.patches import load_patches
from cadnode.errors import CadnodeError
from tests.support.corpus import write_corpus

HEADER = "file,source,patient_id,fold,acquisition,spacing_mm,malignant,x0,y0,x1,y1\n"


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "corpus")


def test_load_patches_returns_none_without_table(corpus):
    assert load_patches(corpus, load_corpus(corpus)) == []


def test_load_patches_converts_box_to_millimetres(corpus):
    (corpus / "patches.csv").write_text(HEADER + "0LCC.png,drawn,p0,0,digital,0.1,yes,10,20,30,40\n")
    [patch] = load_patches(corpus, load_corpus(corpus))
    assert patch.box_mm == pytest.approx([1, 2, 3, 4])
    assert patch.malignant and patch.load_pixels().ndim == 2


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0LCC.png,drawn,p0,1,digital,0.1,1,10,20,30,40", "patient p0 is in two folds"),
        ("absent.png,drawn,p0,0,digital,0.1,1,10,20,30,40", "absent.png does not exist"),
        ("0LCC.png,drawn,p0,0,digital,0.1,1,30,20,10,40", "x1 and y1 must be greater"),
        ("0LCC.png,drawn,p0,0,digital,0.1,,10,20,30,40", "line 2: malignant is empty"),
    ],
)
def test_load_patches_names_invalid_row(corpus, row, message):
    (corpus / "patches.csv").write_text(f"{HEADER}{row}\n")
    with pytest.raises(CadnodeError, match=message):
        load_patches(corpus, load_corpus(corpus))
