import pytest
from pydicom.fileset import FileSet

from cadnode.intake.inventory import scan_input_paths
from tests.support.images import STUDY, make_small_mammogram, save

OTHER_STUDY = "1.2.9"


def test_symlinked_directories_are_followed_and_each_file_counts_once(tmp_path):
    [file] = save(tmp_path / "archive", make_small_mammogram())
    directory = tmp_path / "in"
    directory.mkdir()
    (directory / "link").symlink_to(tmp_path / "archive")
    (directory / "loop").symlink_to(directory)
    (directory / "DICOMDIR").write_text("index")
    inventory = scan_input_paths([directory, file])
    assert inventory.studies == {STUDY: [directory / "link" / file.name]}
    assert inventory.unusable == {}
    assert inventory.ignored_files == []


@pytest.mark.parametrize("name", ["view.dcm", "VIEW.IMA", "IM0002", "1.2.840.7", "view.dcm.part", "series/IM0002"])
@pytest.mark.parametrize(("content", "reason"), [(b"", "It is an empty file."), (b"junk", "It is not a DICOM file.")])
def test_unusable_file_is_assigned_only_to_study_in_its_directory(tmp_path, name, content, reason):
    save(tmp_path / "one", make_small_mammogram())
    save(tmp_path / "other", make_small_mammogram(study=OTHER_STUDY))
    (tmp_path / "one" / "series").mkdir()
    (tmp_path / "one" / name).write_bytes(content)
    inventory = scan_input_paths([tmp_path])
    assert inventory.get_unusable_reasons(STUDY) == (reason,)
    assert inventory.get_unusable_reasons(OTHER_STUDY) == ()


@pytest.mark.parametrize("name", ["README", "index.csv", "Thumbs.db"])
def test_unrelated_file_is_ignored(tmp_path, name):
    save(tmp_path, make_small_mammogram())
    (tmp_path / name).write_text("notes")
    inventory = scan_input_paths([tmp_path])
    assert inventory.ignored_files == [tmp_path / name]
    assert inventory.unusable == {}


@pytest.fixture
def dicomdir(tmp_path):
    disc = FileSet()
    for study in (STUDY, STUDY, OTHER_STUDY):
        disc.add(make_small_mammogram(study=study, StudyID="1", SeriesNumber=1, InstanceNumber=1))
    disc.write(tmp_path)
    return tmp_path / "DICOMDIR"


def test_dicomdir_resolves_lowercase_file_names(dicomdir):
    for path in sorted(dicomdir.parent.glob("PT*/**/*"), reverse=True) + list(dicomdir.parent.glob("PT*")):
        path.rename(path.with_name(path.name.lower()))
    for named in (dicomdir, dicomdir.parent):
        inventory = scan_input_paths([named])
        assert {uid: len(files) for uid, files in inventory.studies.items()} == {STUDY: 2, OTHER_STUDY: 1}
        assert inventory.unusable == {}


def test_missing_dicomdir_file_is_assigned_to_its_study(dicomdir):
    scan_input_paths([dicomdir]).studies[STUDY][0].unlink()
    inventory = scan_input_paths([dicomdir])
    assert inventory.get_unusable_reasons(STUDY) == ("It cannot be opened: No such file or directory.",)
    assert inventory.get_unusable_reasons(OTHER_STUDY) == ()


def test_a_named_dicomdir_that_is_corrupt_is_unusable(dicomdir):
    dicomdir.write_text("index")
    assert "not a sound DICOMDIR" in scan_input_paths([dicomdir]).unusable[dicomdir]
