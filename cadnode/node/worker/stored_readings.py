"""Loads a study's stored readings for a report, including those of earlier models."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from cadnode.errors import CorruptFileError, UnreadableImageError, UnsupportedImageError
from cadnode.findings.lesions import Finding
from cadnode.findings.model_identity import ModelIdentity
from cadnode.findings.readings import ImageReading, Status
from cadnode.intake.decoding import compute_pixel_digest, read_stored_pixels
from cadnode.intake.eligibility import require_readable
from cadnode.intake.header import Header, read_header
from cadnode.pipeline.copies import ReceivedInstance
from cadnode.pipeline.image import build_unread_reading
from cadnode.store.data_directory import DataDirectory
from cadnode.store.studies.index import ReportedImages
from cadnode.store.tables.studies import Instance

READING = TypeAdapter(ImageReading)


def has_assessment(instance: Instance) -> bool:
    """Returns whether some model has read the object."""
    return bool(instance.reading and instance.reading["assessment"])


def load_copy(
    instance: Instance, data_directory: DataDirectory, model: ModelIdentity, reported: ReportedImages, is_moved: bool
) -> ReceivedInstance:
    """Returns the header and the reading of `instance`. `model` is the present one."""
    header = read_header(data_directory.get_object_or_header_path(instance.sha256))
    if instance.refusal:
        image = _describe_refused(header, instance.refusal, model)
    elif instance.reading is None:
        image = build_unread_reading(header, Status.FAILED, instance.error_message or "It could not be read.")
    else:
        image = replace(READING.validate_python(instance.reading), pixel_digest=instance.pixel_digest)
    if image.assessment and instance.model_checksum != model.fingerprint:
        image = replace(image, earlier_model=instance.model_checksum)
        image = _restore_reported_values(image, reported.get(image.sop_instance_uid))
    return ReceivedInstance(
        header, image, instance.association, (*(instance.earlier_arrivals or ()), instance.arrival_sequence), is_moved
    )


def _describe_refused(header: Header, refusal: str, model: ModelIdentity) -> ImageReading:
    """An object of a kind that is not read counts as skipped, so that a refused companion leaves its study complete."""
    with suppress(CorruptFileError):
        try:
            if header.get_float("Columns"):  # or the header ends too early to tell
                require_readable(header, model.synthetic_2d)
        except UnsupportedImageError as reason:
            return build_unread_reading(header, Status.SKIPPED, str(reason))
    return build_unread_reading(header, Status.FAILED, refusal)


def compute_missing_digest(instance: Instance, data_directory: DataDirectory) -> str | None:
    """Computes the pixel digest of an image that was read before digests were stored, if it is still kept."""
    if instance.pixel_digest is None and has_assessment(instance) and not instance.deleted_at:
        with suppress(UnreadableImageError, OSError):
            return compute_pixel_digest(read_stored_pixels(data_directory.get_object_path(instance.sha256)))
    return None


def _restore_reported_values(image: ImageReading, reported: dict[str, Any] | None) -> ImageReading:
    """Restores the multi-view scores in `reported`, which only the earlier model could compute."""
    assert image.assessment
    if reported is None or reported["status"] != Status.READ:
        return image
    stated = {
        (reported_finding["kind"], tuple(map(tuple, reported_finding["outline"]))): reported_finding
        for reported_finding in reported["findings"]
    }
    if stated.keys() != {(finding.kind, finding.outline) for finding in image.findings}:  # it was of another copy
        return image

    def restore_finding(finding: Finding) -> Finding:
        entry = stated[finding.kind, finding.outline]
        scores = {name: entry[name] for name in ("score", "suspicion", "suspicious", "birads") if name in entry}
        if entry["shown"]:
            return replace(finding, **scores, operating_point=0)
        # Weaker marks are dropped, since they name operating points of that model.
        return replace(finding, **scores, operating_point=None, marked_from=None)

    findings = sorted(map(restore_finding, image.findings), key=lambda finding: not finding.shown)
    decision = {name: reported[name] for name in ("malignancy", "has_unlocalized_finding")}
    decision["birads"] = reported["birads"] or image.assessment.birads  # a report withholds a low one beside a gap
    assessment = replace(image.assessment, findings=tuple(findings), **decision)
    return replace(image, assessment=assessment)
