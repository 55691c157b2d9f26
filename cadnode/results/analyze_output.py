"""Writes the output of `cadnode analyze`: a directory for each study, and the tables of all studies."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from cadnode.errors import CadnodeError
from cadnode.findings.readings import ImageReading
from cadnode.intake.header import Header
from cadnode.options import ResultKind, Viewer
from cadnode.paths import get_directory_name
from cadnode.results.dicom.encode import encode_result_objects
from cadnode.results.findings_json import FINDINGS_FILE, format_findings_json
from cadnode.results.images.overlay import BackgroundImage, draw_overlay, encode_png
from cadnode.results.revision import Revision
from cadnode.results.tables.exam import ExamMetadata, describe_exam
from cadnode.results.tables.rows import ExamRows, load_exam_rows
from cadnode.results.tables.writing import write_tables

_EXAMS_FILE = "exams.json"  # the patient and exam columns of the tables, which findings.json lacks


def write_study_directory(
    revision: Revision,
    output_directory: Path,
    backgrounds: Mapping[Header, BackgroundImage],
    kinds: Collection[ResultKind],
    viewer: Viewer,
    deflate: bool = False,
) -> Path:
    """Write the results of `revision` to a subdirectory of `output_directory`, replacing earlier ones, and return it.

    Each image in `backgrounds` gets an overlay.
    """
    directory = output_directory / get_directory_name(revision.reading.study_instance_uid)
    objects = list(encode_result_objects(revision, kinds, viewer, deflate))
    directory.mkdir(parents=True, exist_ok=True)
    _remove_earlier_results(directory)
    for result in objects:
        (directory / result.file_name).write_bytes(result.content)
    (directory / FINDINGS_FILE).write_text(format_findings_json(revision))
    # Written last and atomically, so that a concurrent run's tables never include a partly written study.
    temporary_file = directory / f".{_EXAMS_FILE}"
    temporary_file.write_text(json.dumps([asdict(exam) for exam in _iter_exams(revision)]))
    temporary_file.replace(directory / _EXAMS_FILE)
    _write_overlays(revision, backgrounds, directory)
    return directory


def write_directory_tables(output_directory: Path) -> None:
    """Write the tables of every study in `output_directory`, including those of earlier runs."""
    write_tables(_iter_directory_rows(output_directory), output_directory)


def _iter_directory_rows(output_directory: Path) -> Iterator[ExamRows]:
    for file in sorted(output_directory.glob(f"*/{_EXAMS_FILE}")):
        try:
            exams = [ExamMetadata(**fields) for fields in json.loads(file.read_bytes())]
        except (ValueError, TypeError):
            raise CadnodeError(f"{file} is corrupt. Delete its directory, or analyse that study again.") from None
        for exam in exams:
            yield load_exam_rows(exam, file.parent)


def _iter_exams(revision: Revision) -> Iterator[ExamMetadata]:
    """Yield the exam that the report covers, and one for each other patient under its Study Instance UID."""

    def get_source_files(images: Iterable[ImageReading]) -> dict[str, str]:
        return {image.sop_instance_uid: str(revision.get_header(image).path) for image in images}

    yield replace(describe_exam(revision.patient_header, get_source_files(revision.images)), revision=revision.number)
    by_patient: dict[str, list[ImageReading]] = {}
    for image in revision.reading.other_patient_images:
        by_patient.setdefault(revision.get_header(image).get_string("PatientID"), []).append(image)
    for images in by_patient.values():
        yield replace(describe_exam(revision.get_header(images[0]), get_source_files(images)), problem=images[0].reason)


def _remove_earlier_results(directory: Path) -> None:
    patterns = [_EXAMS_FILE, "overlay_[0-9]*.png"]
    for kind in ResultKind:
        patterns += [f"{kind}.dcm", f"{kind}_[0-9]*.dcm"]
    for pattern in patterns:
        for stale_file in directory.glob(pattern):
            stale_file.unlink()


def _write_overlays(revision: Revision, backgrounds: Mapping[Header, BackgroundImage], directory: Path) -> None:
    for number, image in enumerate(revision.reading.read, 1):
        background = backgrounds.get(revision.get_header(image))
        if background:
            file = directory / f"overlay_{number}_{image.label.replace(' ', '_')}.png"
            file.write_bytes(encode_png(draw_overlay(background, image, revision.shown)))
