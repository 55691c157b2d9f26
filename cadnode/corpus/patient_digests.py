"""Identifies a bundle's training patients by digests of their images, from which no ID can be recovered.

Bundles of release 0.3.0 and earlier hold reversible hashes of patient IDs. Those are read, and never written.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from pydicom import dcmread
from pydicom.misc import is_dicom

from cadnode.corpus.dataset import CorpusImage
from cadnode.reader.model.bundle import ModelInfo

_DIGEST_LENGTH = 16
_LEGACY_DIGEST_LENGTH = 10
_UNLISTED = "unlisted"  # replaces the legacy digests of an earlier bundle


def compute_content_digest(content: Path | str) -> str:
    """Returns the digest of an image's `content`: of a DICOM file's Pixel Data, or of any other file's bytes."""
    if isinstance(content, str):
        return content
    pixel_data = dcmread(content).get("PixelData") if is_dicom(content) else None
    return hashlib.sha256(pixel_data or content.read_bytes()).hexdigest()[:_DIGEST_LENGTH]


def compute_patient_digests(images: Sequence[CorpusImage], previous_digests: str = "") -> str:
    """Returns the digests of `images` and the irreversible ones in `previous_digests`, separated by spaces."""
    relisted = set(map(_compute_legacy_digest, images))
    remaining = set(previous_digests.split()) - relisted
    inherited = {_UNLISTED if len(digest) == _LEGACY_DIGEST_LENGTH else digest for digest in remaining}
    return " ".join(sorted(inherited | {compute_content_digest(image.content) for image in images}))


def build_training_patient_predicate(description: ModelInfo) -> Callable[[CorpusImage], bool]:
    """Returns a predicate: whether `description` lists any corpus image of an image's patient as a training image."""
    digests = set(description.training_patients.split())
    has_content_digests = any(len(digest) == _DIGEST_LENGTH for digest in digests)

    @cache
    def is_listed(content: Path | str) -> bool:
        return has_content_digests and compute_content_digest(content) in digests

    def is_training_patient(image: CorpusImage) -> bool:
        return _compute_legacy_digest(image) in digests or any(map(is_listed, (image.content, *image.patient_contents)))

    return is_training_patient


def has_unlisted_patients(description: ModelInfo) -> bool:
    """Returns whether a bundle was also trained on patients whose digests are not in `description`."""
    return _UNLISTED in description.training_patients.split()


def _compute_legacy_digest(image: CorpusImage) -> str:
    return hashlib.sha256(f"{image.dataset}/{image.patient_id}".encode()).hexdigest()[:_LEGACY_DIGEST_LENGTH]
