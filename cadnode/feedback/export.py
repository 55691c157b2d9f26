"""Export feedback as a training corpus: pseudonymized PNG images without DICOM headers."""

import csv
import hmac
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image
from sqlalchemy import select

from cadnode.errors import CadnodeError, UnreadableImageError
from cadnode.feedback.image_view import ImageView
from cadnode.feedback.review import Consensus
from cadnode.feedback.study_view import build_study_view
from cadnode.findings.lesions import Point
from cadnode.findings.mammogram import Mammogram
from cadnode.intake.header import read_header
from cadnode.intake.load import load_mammogram
from cadnode.store import audit
from cadnode.store.audit import Event
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.tables.feedback import Feedback
from cadnode.store.tables.processes import Variable
from cadnode.store.tables.studies import Instance, Study

Row = dict[str, Any]
Warn = Callable[[str], None]

_PSEUDONYM_KEY_NAME = "pseudonym_key"
_FOLD_COUNT = 5
_MARGIN_MM = 4
_BOX = ("x0", "y0", "x1", "y1")


def export_corpus(
    database: Database, data_directory: DataDirectory, output_directory: Path, user: str, warn: Warn
) -> tuple[int, int]:
    """Write each judged image with the labels that its study page shows. Return the number of images and of lesions.

    A patient keeps pseudonym and fold from one export to the next. `warn` is called for each excluded image.
    """
    if output_directory.exists() and any(output_directory.iterdir()):
        raise CadnodeError(f"{output_directory} is not empty. Pass an empty directory as --out.")
    key = _get_pseudonym_key(database)
    images: list[Row] = []
    findings: list[Row] = []
    for study_uid, instance, image in _generate_reviewed_images(database, data_directory, warn):
        try:
            pixels, row = _build_pixels_and_row(key, data_directory, study_uid, instance, image)
        except UnreadableImageError as reason:
            warn(_format_exclusion_warning(study_uid, instance, str(reason)))
            continue
        with database.write() as session:
            uid = instance.sop_instance_uid
            audit.record(session, Event.EXPORTED, study=study_uid, instance=uid, user=user, what="feedback")
        (output_directory / "images").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(output_directory / row["file"], compress_level=1)
        images.append(row)
        for label in image.review.list_regions(Consensus.LABEL):
            findings.append({"image_id": row["image_id"], "kind": label.kind} | dict(zip(_BOX, label.box, strict=True)))
    if not images:
        raise CadnodeError("No image could be exported.")
    _write_table(output_directory / "images.csv", list(images[0]), images)
    _write_table(output_directory / "findings.csv", ["image_id", "kind", *_BOX], findings)
    return len(images), len(findings)


def _generate_reviewed_images(
    database: Database, data_directory: DataDirectory, warn: Warn
) -> Iterator[tuple[str, Instance, ImageView]]:
    """Yield each image to export, with its study's UID and its current copy."""
    reviewed_instances = select(Instance).where(Instance.id.in_(select(Feedback.instance_id))).order_by(Instance.id)
    with database.read() as session:
        study_ids = dict.fromkeys(instance.study_id for instance in session.scalars(reviewed_instances))
    if not study_ids:
        raise CadnodeError("There is no feedback yet.")
    for study_id in study_ids:
        with database.read() as session:
            study = session.get_one(Study, study_id)
            instances = {instance.id: instance for instance in study.instances}
            images = build_study_view(session, data_directory, study).images
            with_feedback = session.scalars(reviewed_instances.filter_by(study_id=study_id)).all()
        reported = {copy_id for image in images for copy_id in image.copy_ids}
        for instance in with_feedback:
            if instance.id not in reported:
                warn(
                    _format_exclusion_warning(study.uid, instance, "The study's latest report holds no reading of it.")
                )
        for image in images:
            if image.is_exported:
                yield study.uid, instances[image.id], image
            elif image.left_out and image.feedback:
                warn(_format_exclusion_warning(study.uid, instances[image.id], image.left_out))


def _format_exclusion_warning(study_uid: str, instance: Instance, reason: str) -> str:
    return f"Image {instance.sop_instance_uid} ({instance.view}) of study {study_uid} is left out. {reason}"


def _build_pixels_and_row(
    key: bytes, data_directory: DataDirectory, study_uid: str, instance: Instance, image: ImageView
) -> tuple[np.ndarray, Row]:
    assert image.geometry
    header = read_header(data_directory.get_object_path(instance.sha256))
    mammogram = load_mammogram(header, synthetic_2d=True)
    name = _compute_pseudonym(key, instance.sha256)
    patient = _compute_pseudonym(
        key, header.get_string("IssuerOfPatientID"), header.get_string("PatientID") or study_uid
    )
    row = {
        "image_id": name,
        "dataset": "feedback",
        "patient_id": patient,
        "study_id": _compute_pseudonym(key, study_uid),
        "fold": int(patient, 16) % _FOLD_COUNT,
        "file": f"images/{name}.png",
        "acquisition": mammogram.acquisition,
        "laterality": image.laterality,
        "view": image.view,
        "patient_orientation": "\\".join(mammogram.orientation),
        "row_spacing_mm": mammogram.row_spacing_mm,
        "column_spacing_mm": mammogram.column_spacing_mm,
        "findings_complete": 1 if image.review.confirmed_by else 0,
    }
    return _mask_background(mammogram, image.geometry.breast_outline), row


def _get_pseudonym_key(database: Database) -> bytes:
    with database.write() as session:
        key = session.get(Variable, _PSEUDONYM_KEY_NAME) or Variable(
            name=_PSEUDONYM_KEY_NAME, value=secrets.token_hex()
        )
        session.add(key)
        return key.value.encode()


def _compute_pseudonym(key: bytes, *parts: str) -> str:
    return hmac.digest(key, repr(parts).encode(), "sha256").hex()[:16]


def _mask_background(mammogram: Mammogram, outline: list[Point]) -> np.ndarray:
    """Blank all but the breast and a margin around it, since labels and burned-in names lie beside the breast."""
    mask = np.zeros(mammogram.pixels.shape, np.uint8)
    corners = [np.array(outline).round().astype(np.int32)]
    # OpenCV makes the mask of a 13-megapixel image in 0.02 s, and scikit-image in 3 s.
    cv2.fillPoly(mask, corners, color=(1,))
    margin_px = _MARGIN_MM / max(mammogram.row_spacing_mm, mammogram.column_spacing_mm)
    cv2.polylines(mask, corners, isClosed=True, color=(1,), thickness=round(2 * margin_px))
    background = mammogram.pixels[::8, ::8][mask[::8, ::8] == 0]
    background_level = np.median(background) if background.size else 0
    return np.where(mask, mammogram.pixels, np.uint16(background_level))


def _write_table(path: Path, columns: list[str], rows: list[Row]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(sorted(rows, key=lambda row: row["image_id"]))  # the order of arrival would give dates away
