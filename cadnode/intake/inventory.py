"""Groups the files under input paths and DICOMDIRs by study."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pydicom

from cadnode.errors import CadnodeError, CorruptFileError, NotDicomError
from cadnode.intake.attributes import get_single_string, get_values
from cadnode.intake.header import Header, read_header
from cadnode.intake.io_errors import describe_io_error
from cadnode.intake.non_dicom import NonDicomMetadata, build_file_header, is_non_dicom_image

_DICOM_SUFFIXES = {".dcm", ".dicom", ".dic", ".ima", ".img"}
_TEXT_FILE_PATTERN = re.compile("README|LICEN[CS]E|COPYING|VERSION|LOCKFILE|NOTES|MAKEFILE|(MD5|SHA[0-9]+)SUMS")


@dataclass
class Inventory:
    """The result of `scan_input_paths`."""

    studies: dict[str, list[Path]] = field(default_factory=dict)  # by Study Instance UID
    unusable: dict[Path, str] = field(default_factory=dict)  # with the reason
    ignored_files: list[Path] = field(default_factory=list)  # in a directory, without a DICOM name or content
    study_uids_by_unusable_file: dict[Path, set[str]] = field(default_factory=dict)  # those that each may belong to
    non_dicom_headers: dict[Path, Header] = field(default_factory=dict)  # the studies' PNG, JPEG and AVIF files

    def iter_headers(self) -> Iterator[list[Header]]:
        """Yields each study's headers. They are read anew, since those of a whole archive would not fit in memory."""
        for files in self.studies.values():
            yield [self.non_dicom_headers.get(file) or _reread_header(file) for file in files]

    def get_unusable_reasons(self, study_uid: str) -> tuple[str, ...]:
        """Returns the reason for each unusable file that may be an image of a study."""
        return tuple(
            self.unusable[path] for path, uids in self.study_uids_by_unusable_file.items() if study_uid in uids
        )


def scan_input_paths(paths: Iterable[Path], non_dicom_metadata: NonDicomMetadata | None = None) -> Inventory:
    """Groups the files under `paths` by study, each once. Non-DICOM images require non_dicom_metadata."""
    scanner = _PathScanner(non_dicom_metadata)
    for path in paths:
        scanner.visit(path, is_explicit=True)
    scanner.assign_unusable_files()
    return scanner.inventory


class _PathScanner:
    def __init__(self, non_dicom_metadata: NonDicomMetadata | None) -> None:
        self.inventory = Inventory()
        self._non_dicom_metadata = non_dicom_metadata
        self._seen: set[str] = set()
        self._study_uid_by_path: dict[Path, str] = {}  # a file's study, where it is known without opening the file

    def visit(self, path: Path, is_explicit: bool) -> None:
        real_path = os.path.realpath(path)
        if real_path in self._seen:
            return
        self._seen.add(real_path)
        try:
            if path.is_dir():
                self._visit_directory(path)
            elif _is_dicomdir(path):
                self._visit_dicomdir(path, is_explicit)
            elif self._non_dicom_metadata and is_non_dicom_image(path):
                self._visit_non_dicom_image(path, self._non_dicom_metadata)
            else:
                self.inventory.studies.setdefault(read_header(path).study_instance_uid, []).append(path)
        except OSError as error:
            self.inventory.unusable[path] = describe_io_error(error)
        except CorruptFileError as reason:
            if isinstance(reason, NotDicomError) and not is_explicit and not _has_dicom_file_name(path):
                self.inventory.ignored_files.append(path)
            elif isinstance(reason, NotDicomError) and is_non_dicom_image(path):
                self.inventory.unusable[path] = f"{reason} To read a PNG, JPEG or AVIF file, give its spacing."
            else:
                self.inventory.unusable[path] = str(reason)

    def assign_unusable_files(self) -> None:
        """Assigns each unusable file to the studies that it may belong to.

        Those are the one that a DICOMDIR names, or else all that have files in its directory, or else the one study in
        the nearest directory above that holds any.
        """
        uids_by_directory: dict[Path, set[str]] = {}
        uids_by_ancestor: dict[Path, set[str]] = {}
        for uid, files in self.inventory.studies.items():
            for directory in {file.absolute().parent for file in files}:
                uids_by_directory.setdefault(directory, set()).add(uid)
                for ancestor in (directory, *directory.parents):
                    uids_by_ancestor.setdefault(ancestor, set()).add(uid)
        for path in self.inventory.unusable:
            directories = path.absolute().parents
            nearest = next(
                (uids_by_ancestor[directory] for directory in directories if directory in uids_by_ancestor), set()
            )
            if path in self._study_uid_by_path:
                uids = {self._study_uid_by_path[path]}
            elif directories[0] in uids_by_directory:
                uids = uids_by_directory[directories[0]]
            else:
                uids = nearest if len(nearest) == 1 else set()
            self.inventory.study_uids_by_unusable_file[path] = uids

    def _visit_directory(self, directory: Path) -> None:
        for child in sorted(directory.iterdir()):
            if not child.name.startswith("."):
                self.visit(child, is_explicit=False)

    def _visit_non_dicom_image(self, path: Path, metadata: NonDicomMetadata) -> None:
        study_uid = metadata.get_study_uid(path)
        self._study_uid_by_path[path] = study_uid
        self.inventory.non_dicom_headers[path] = build_file_header(path, metadata, study_uid)
        self.inventory.studies.setdefault(study_uid, []).append(path)

    def _visit_dicomdir(self, path: Path, is_explicit: bool) -> None:
        """Visits the images that a DICOMDIR lists (PS3.3 F.3). pydicom's FileSet would skip missing ones."""
        try:
            records = pydicom.dcmread(path).DirectoryRecordSequence
        except OSError:
            raise
        except Exception:
            if is_explicit:
                raise CorruptFileError("It is not a sound DICOMDIR. Name its folder instead.") from None
            return  # the files in its directory are found without it
        study_uid = None
        for record in records:
            if get_single_string(record, "DirectoryRecordType") == "STUDY":
                study_uid = get_single_string(record, "StudyInstanceUID")
            parts = [str(part) for part in get_values(record, "ReferencedFileID")]
            if parts:
                file = _resolve_referenced_file(path.parent, parts)
                if study_uid:
                    self._study_uid_by_path[file] = study_uid
                self.visit(file, is_explicit=True)


def _reread_header(path: Path) -> Header:
    try:
        return read_header(path)
    except CorruptFileError as reason:
        raise CadnodeError(f"{path} changed while its directory was being read. {reason}") from None
    except OSError as error:
        raise CadnodeError(f"{path}: {describe_io_error(error)}") from None


def _is_dicomdir(path: Path) -> bool:
    return path.name.upper() == "DICOMDIR"


def _has_dicom_file_name(path: Path) -> bool:
    """Archives name DICOM files with a DICOM suffix, with none, or by UID."""
    if _DICOM_SUFFIXES.intersection(suffix.lower() for suffix in path.suffixes):
        return True
    if not path.suffix:
        return not _TEXT_FILE_PATTERN.fullmatch(path.name.upper())
    return path.suffix[1:].isdigit()


def _resolve_referenced_file(directory: Path, parts: Sequence[str]) -> Path:
    """Finds a Referenced File ID under a DICOMDIR's directory. A mounted disc may show its names in lower case."""
    if any(part == ".." or "/" in part or "\0" in part for part in parts):
        raise CorruptFileError("It lists a file outside its own folder.")
    as_listed = directory.joinpath(*parts)
    in_lower_case = directory.joinpath(*(part.lower() for part in parts))
    return in_lower_case if in_lower_case.exists() and not as_listed.exists() else as_listed
