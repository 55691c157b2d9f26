"""cadnode, an open mammography CAD node. For research use only."""

import os
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, TypeAlias

from cadnode.cores import limit_library_threads
from cadnode.errors import CadnodeError
from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import Finding
from cadnode.findings.readings import ImageReading, Status, StudyReading
from cadnode.options import STANDARD_VIEWS
from cadnode.version import __version__

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from pydicom import Dataset

    from cadnode.api.results import StudyResult

__all__ = [
    "Assessment",
    "CadnodeError",
    "Finding",
    "ImageReading",
    "Status",
    "StudyReading",
    "__version__",
    "read_study",
]

# Without this, importing ONNX Runtime stores a device ID and starts to upload usage data. Child processes inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
limit_library_threads()  # no import above loads NumPy

_Path = str | PathLike[str]
_Image: TypeAlias = "_Path | Dataset | ArrayLike"


def read_study(
    paths: "_Image | Iterable[_Image] | Mapping[str, _Image]",
    *,
    spacing: float | tuple[float, float] | None = None,
    film: bool = False,
    bundle: _Path | None = None,
    device: str = "auto",
    operating_point: str = "default",
    distortion: str = "learned",
    synthetic_2d: bool = False,
    expected_views: Sequence[str] = STANDARD_VIEWS,
) -> "StudyResult":
    """Reads the images of one study.

    Args:
        paths: DICOM files, directories or pydicom data sets; or else PNG, JPEG or AVIF files, or arrays. A mapping such
            as {"L CC": array} states the laterality and view of non-DICOM images.
        spacing: The pixel size in millimetres, or the row and column spacing. Required for non-DICOM images.
        film: Whether the non-DICOM images are digitised films.
        bundle: The directory of a model bundle, or None for the shipped one.
        device: "auto", "cpu", or a CUDA device such as "cuda:1".
        operating_point: "specific", "default" or "sensitive".
        distortion: The method that detects architectural distortion, a value of DistortionMethod.
        synthetic_2d: Whether to read synthetic 2D images instead of skipping them.
        expected_views: The views of each breast that a complete exam has.

    Returns:
        The study's reading. An image that was not read is included, with its `status` and `reason`.

    Raises:
        CadnodeError: An argument is invalid, an image cannot be assigned to a study, or the images do not belong to
            exactly one study.
    """
    # Imported here, so that importing any part of cadnode does not load the reader.
    from cadnode.api.inputs import collect_study_headers, parse_non_dicom_metadata
    from cadnode.api.reading import read_headers
    from cadnode.settings import build_reader_settings

    settings = build_reader_settings(
        bundle=bundle,
        device=device,
        operating_point=operating_point,
        distortion=distortion,
        synthetic_2d=synthetic_2d,
        expected_views=expected_views,
    )
    return read_headers(collect_study_headers(paths, parse_non_dicom_metadata(spacing, film)), settings)
