"""Results carry their image's patient and study, and change when those do."""

from dataclasses import dataclass, replace

import pytest
from pydicom import DataElement

from cadnode.findings.lesions import Finding
from cadnode.intake.header import read_header
from cadnode.options import ResultKind
from cadnode.results.dicom.encode import ResultObject, encode_result_objects
from cadnode.results.dicom.rejection_note import build_rejection_note
from dicom_sr_templates import build_dataset, read_report
from tests.support import validators
from tests.support.images import make_small_mammogram
from tests.support.revisions import (
    COMPANION,
    MARKED,
    MASS,
    NORMAL,
    REJECTED,
    encode_and_parse_objects,
    read,
    write_result_objects,
)

pytestmark = pytest.mark.filterwarnings("ignore")


def misspell_character_set(revision, valid_term, misspelt_term):
    """Misspells the Specific Character Set in the revision's one file, which pydicom would not write."""
    [(uid, header)] = revision.headers.items()
    header.path.write_bytes(header.path.read_bytes().replace(valid_term.encode(), misspelt_term.encode()))
    return replace(revision, headers={uid: read_header(header.path)})


@pytest.mark.parametrize(
    ("character_set", "name"),
    [("ISO_IR 100", "Müller^Åsa"), ("ISO_IR 192", "Wang^Li=王^丽"), (["", "ISO 2022 IR 87"], "Yamada^Hana=山田^花")],
)
def test_every_object_has_the_patient_a_new_series_and_the_research_notice(revision_factory, character_set, name):
    source = make_small_mammogram(SpecificCharacterSet=character_set, PatientName=name, PatientBirthDate="00000000")
    results = encode_and_parse_objects(revision_factory((source, MARKED)), list(ResultKind))
    assert len({result.SeriesInstanceUID for result in results} - {source.SeriesInstanceUID}) == 5
    for result in results:
        assert (result.PatientName, result.PatientID, result.IssuerOfPatientID) == (name, "PHANTOM", "CADNODE-DEMO")
        assert (result.StudyInstanceUID, result.PatientBirthDate) == (source.StudyInstanceUID, "")
        assert result.SpecificCharacterSet == character_set
        assert "research only" in result.SeriesDescription


@pytest.mark.parametrize("character_set", [None, "ISO_IR 100", "ISO_IR 192"])
def test_identifiers_keep_their_bytes_under_no_character_set_or_a_wrong_one(revision_factory, tmp_path, character_set):
    stored = "ЖД12".encode("cp1251")
    keywords = {"PatientID": "LO", "PatientName": "PN", "AccessionNumber": "SH", "IssuerOfPatientID": "LO"}
    source = make_small_mammogram(SpecificCharacterSet=character_set)
    for keyword, vr in keywords.items():
        source.add(DataElement(keyword, vr, stored))
    revision = revision_factory((source, MARKED))
    paths = write_result_objects(tmp_path / "results", list(encode_result_objects(revision, list(ResultKind))))
    note = ResultObject.from_dataset("note", "", build_rejection_note(revision, [read_header(paths[0])]))
    for header in map(read_header, paths + write_result_objects(tmp_path / "results", [note])):
        assert {header.get_stored_bytes(keyword) for keyword in keywords} == {stored}
        assert header.dataset.get("SpecificCharacterSet") == character_set


@pytest.mark.parametrize(
    ("valid_term", "misspelt_term", "expected"),
    [
        ("ISO_IR 192", "ISO-IR-192", "ISO_IR 192"),
        ("ISO_IR 192", "utf8      ", "ISO_IR 192"),
        ("ISO_IR 100", "ISO_IR100 ", "ISO_IR 100"),
        ("ISO_IR 100", "WINDOWS 95", None),
    ],
)
def test_a_misspelt_character_set_keeps_the_name(revision_factory, valid_term, misspelt_term, expected):
    source = make_small_mammogram(SpecificCharacterSet=valid_term, PatientName="Müller^Åsa", StudyDescription="Früh")
    for result in encode_and_parse_objects(
        misspell_character_set(revision_factory((source, NORMAL)), valid_term, misspelt_term)
    ):
        assert (result.PatientName, result.StudyDescription) == ("Müller^Åsa", "Früh")
        assert result.get("SpecificCharacterSet") == expected


@pytest.mark.parametrize("misspelt_term", ["ISO-IR-192", "WINDOWS 95"])
def test_a_patient_id_that_depends_on_a_misspelt_character_set_keeps_that_spelling(
    revision_factory, tmp_path, misspelt_term
):
    revision = revision_factory((make_small_mammogram(SpecificCharacterSet="ISO_IR 192", PatientID="Ж123 "), MARKED))
    results = encode_result_objects(misspell_character_set(revision, "ISO_IR 192", misspelt_term), list(ResultKind))
    for header in map(read_header, write_result_objects(tmp_path / "results", list(results))):
        assert (header.stated_character_set, header.get_stored_bytes("PatientID")) == (
            (misspelt_term,),
            "Ж123 ".encode(),
        )


@pytest.mark.parametrize("orientation", [None, ["anonymous", "x"], ["A", "P"], "A"])
def test_absent_or_invalid_attributes_give_valid_objects(revision_factory, tmp_path, orientation):
    absent = dict.fromkeys(["PatientName", "PatientID", "StudyDate", "ImageLaterality"])
    source = make_small_mammogram(PatientSex="W", StudyTime="25:99", PatientOrientation=orientation, **absent)
    for path in write_result_objects(
        tmp_path / "results", list(encode_result_objects(revision_factory((source, MARKED)), list(ResultKind)))
    ):
        assert validators.list_dicom3tools_errors(path) == []
        assert b"anonymous" not in path.read_bytes()


def test_cad_sr_has_a_current_view_code_and_no_placeholder_spacing(revision_factory):
    retired_view = [build_dataset(CodeValue="R-102CF", CodingSchemeDesignator="SNM3")]
    source = make_small_mammogram(ViewCodeSequence=retired_view, ImagerPixelSpacing=[1, 1], PixelSpacing=[0.1, 0.1])
    [image] = read_report(*encode_and_parse_objects(revision_factory((source, NORMAL)), [ResultKind.CAD_SR])).images
    assert (image.view.meaning, image.horizontal_spacing_mm) == ("cranio-caudal", 0.1)


def test_results_carry_the_identity_that_the_revision_names(revision_factory):
    corrected = make_small_mammogram("R", PatientName="Right^Name")
    revision = revision_factory((make_small_mammogram(), MARKED), (corrected, NORMAL))
    revision = replace(revision, identity_header=revision.headers[corrected.SOPInstanceUID])
    assert {str(result.PatientName) for result in encode_and_parse_objects(revision)} == {"Right^Name"}


def test_a_study_without_images_can_withdraw_its_results(revision_factory, tmp_path):
    source = make_small_mammogram()
    earlier = tuple(
        map(
            read_header,
            write_result_objects(tmp_path / "1", list(encode_result_objects(revision_factory((source, MARKED))))),
        )
    )
    revision = replace(revision_factory((source, REJECTED)), number=2, earlier=earlier)
    note = build_rejection_note(revision, revision.superseded)
    [path] = write_result_objects(tmp_path / "2", [ResultObject.from_dataset("note", "", note)])
    assert validators.list_dicom3tools_errors(path) + validators.list_dcmtk_errors(path) == []
    assert (read_header(path).get_string("PatientID"), len(note.ContentSequence)) == ("PHANTOM", 3)


@pytest.mark.parametrize(
    "correction",
    [
        {"PatientID": "OTHER"},
        {"IssuerOfPatientID": "OTHER"},
        {"PatientName": "Other^Name"},
        {"PatientBirthDate": "19600101"},
        {"AccessionNumber": "A2"},
        {"StudyDate": "20200101"},
        {"SeriesInstanceUID": "1.9"},
        {"ImageLaterality": "R"},
        {"OtherPatientIDsSequence": [build_dataset(PatientID="N1")]},
    ],
    ids=lambda correction: next(iter(correction)),
)
def test_a_correction_gives_new_uids(revision_factory, correction):
    source = make_small_mammogram()
    before = revision_factory((source, NORMAL))
    source.update(correction)
    after = revision_factory((source, NORMAL))
    assert before.fingerprint != after.fingerprint
    assert encode_and_parse_objects(before)[0].SOPInstanceUID != encode_and_parse_objects(after)[0].SOPInstanceUID


def test_fingerprint_ignores_companion_and_rejected_images(revision_factory):
    source = make_small_mammogram()
    other_pairs = [(make_small_mammogram(), COMPANION), (make_small_mammogram(), REJECTED)]
    assert (
        revision_factory((source, MARKED)).fingerprint == revision_factory((source, MARKED), *other_pairs).fingerprint
    )


def test_the_fingerprint_survives_a_release_that_renames_a_class_or_adds_a_field(revision_factory):
    @dataclass(frozen=True)
    class LaterFinding(Finding):
        later_field: int = 1

    source = make_small_mammogram()
    assert (
        revision_factory((source, read(MASS))).fingerprint
        == revision_factory((source, read(LaterFinding(**vars(MASS))))).fingerprint
    )
