"""Converts the `paths` argument of `read_study` to the headers of one study."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from cadnode.errors import CadnodeError, CorruptFileError
from cadnode.intake.header import Header
from cadnode.intake.inventory import scan_input_paths
from cadnode.intake.io_errors import describe_io_error
from cadnode.intake.load import build_dataset_header
from cadnode.intake.non_dicom import NonDicomMetadata, build_array_header, build_file_header, is_non_dicom_image
from cadnode.intake.views import parse_view_text
from cadnode.results.marks import derive_uid

_PROVISIONAL_STUDY = "1"  # the study UID of non-DICOM images, until all of them are collected


def parse_non_dicom_metadata(spacing: Any, film: bool) -> NonDicomMetadata | None:
    """Validates `spacing`, which is one number or two. Returns None if `spacing` is None."""
    if spacing is None:
        return None
    try:
        row_spacing_mm, column_spacing_mm = np.broadcast_to(np.asarray(spacing, float), 2).tolist()
    except (TypeError, ValueError):
        raise CadnodeError("spacing: give a pixel's size in millimetres, as a number or (rows, columns).") from None
    return NonDicomMetadata((row_spacing_mm, column_spacing_mm), film)


def collect_study_headers(images: Any, metadata: NonDicomMetadata | None) -> list[Header]:
    """Returns a header for each image. Raises CadnodeError unless all can be parsed, and are of one study."""
    collector = _HeaderCollector(metadata)
    for number, (label, image) in enumerate(_pair_with_labels(images), 1):
        name = str(image) if isinstance(image, str | PathLike) else f"Image {number}"
        try:
            collector.add(image, name, label)
        except CorruptFileError as reason:
            raise CadnodeError(f"{name}: {reason}") from None
        except OSError as error:
            raise CadnodeError(f"{name}: {describe_io_error(error)}") from None
    collector.add_files()

    if collector.dicom and collector.non_dicom:
        raise CadnodeError("A study is either DICOM, or non-DICOM images and arrays, but both were given.")
    study_uid = derive_uid(*(header.sop_instance_uid for header in collector.non_dicom))
    for header in collector.non_dicom:
        header.dataset.StudyInstanceUID = study_uid
    headers = collector.dicom + collector.non_dicom
    study_uids = {header.study_instance_uid for header in headers}
    if len(study_uids) != 1:
        raise CadnodeError(f"Expected the files of one study, but found {len(study_uids)} studies.{collector.hint}")
    return headers


class _HeaderCollector:
    """Collects the headers of DICOM objects and of non-DICOM images."""

    def __init__(self, metadata: NonDicomMetadata | None) -> None:
        self.dicom: list[Header] = []
        self.non_dicom: list[Header] = []
        self.hint = ""
        self._metadata = metadata
        self._paths: list[Path] = []

    def add(self, image: Any, name: str, label: str | None) -> None:
        is_path = isinstance(image, str | PathLike)
        if label and (isinstance(image, Dataset) or (is_path and not is_non_dicom_image(Path(image)))):
            raise CorruptFileError(
                "Only a non-DICOM image or an array takes a label. DICOM states its own side and view."
            )
        if isinstance(image, Dataset):
            self.dicom.append(build_dataset_header(image, name))
        elif is_path and not label:
            self._paths.append(Path(image))
        elif not (is_path or _is_array(image)):
            raise CorruptFileError(
                f"It is of type {type(image).__name__}. Give a path, a pydicom data set or an array."
            )
        elif self._metadata is None:
            raise CorruptFileError("It states no pixel size. Give its spacing, in millimetres.")
        elif is_path:
            self.non_dicom.append(build_file_header(Path(image), self._metadata, _PROVISIONAL_STUDY, label))
        else:
            self.non_dicom.append(
                build_array_header(np.asarray(image), name, self._metadata, _PROVISIONAL_STUDY, label)
            )

    def add_files(self) -> None:
        """Searches all paths together, so that a file which is named twice counts once."""
        inventory = scan_input_paths(self._paths, self._metadata)
        for path, reason in inventory.unusable.items():
            raise CadnodeError(f"{path}: {reason}")
        if any(map(is_non_dicom_image, inventory.ignored_files)):
            self.hint = " To read PNG, JPEG and AVIF files, give their spacing."
        for headers in inventory.iter_headers():
            (self.non_dicom if headers[0].path in inventory.non_dicom_headers else self.dicom).extend(headers)


def _pair_with_labels(images: Any) -> list[tuple[str | None, Any]]:
    if isinstance(images, str | PathLike | Dataset) or _is_array(images) or not isinstance(images, Iterable):
        return [(None, images)]
    if not isinstance(images, Mapping):
        return [(None, image) for image in images]
    for label in images:
        if not (isinstance(label, str) and parse_view_text(label).view):
            raise CadnodeError(f"The label {label!r} names no view. Give a side and a view, such as 'L CC'.")
    return list(images.items())


def _is_array(value: object) -> bool:
    """Tensors and Pillow's images count too. An array of paths, such as a column of a data frame, does not."""
    has_interface = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    return has_interface and np.asarray(value).dtype.kind not in "OUT"
