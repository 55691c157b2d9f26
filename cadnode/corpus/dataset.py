"""A labelled corpus on disk: images.csv, findings.csv and the image files that they list."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, Self

import cv2
import numpy as np
from PIL import Image
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydicom.misc import is_dicom

from cadnode.errors import CadnodeError, CorruptFileError, UnreadableImageError
from cadnode.findings.lesions import LesionKind, Margins, Shape
from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.intake.header import parse_orientation, read_header
from cadnode.intake.load import get_acquisition, load_mammogram
from cadnode.intake.non_dicom import read_non_dicom_image
from cadnode.spreadsheets.cells import Density, Integer, Number, Side, YesNo, build_choice_validator
from cadnode.spreadsheets.table import ParsedRow, parse_rows

_BIRADS = {str(category): category for category in range(7)} | dict.fromkeys(("4a", "4b", "4c"), 4)
_ACQUISITIONS = {acquisition.value: acquisition for acquisition in Acquisition}
_DESCRIPTOR_SYNONYMS = {"lobulated": "lobular", "defined": "indistinct"}  # the second from "ill-defined"
_NON_DICOM_COLUMNS = ("acquisition", "row_spacing_mm", "column_spacing_mm")

Birads = Annotated[int, build_choice_validator(_BIRADS, "0 to 6")]
AcquisitionCell = Annotated[Acquisition, build_choice_validator(_ACQUISITIONS, "film or digital")]
Spacing = Annotated[Number, Field(ge=0.01, le=1)]
Outline = Annotated[list[tuple[float, float]], BeforeValidator(json.loads), Field(min_length=3)]
LabelKind = Annotated[
    Literal[
        "mass", "distortion", "mass+distortion", "asymmetry", "calcification_cluster", "calcification", "unspecified"
    ],
    BeforeValidator(lambda cell: cell.lower().replace(" + ", "+").replace(" ", "_")),
]


def _validate_orientation(cell: str) -> str:
    if not parse_orientation(cell):
        raise ValueError(r"write two directions as DICOM does, such as A\R or P\FL")
    return cell


Orientation = Annotated[str, AfterValidator(str.upper), AfterValidator(_validate_orientation)]


def _extract_terms(text: str) -> set[str]:
    return {_DESCRIPTOR_SYNONYMS.get(word, word) for word in re.findall("[a-z]+", text.lower())}


class _CorpusRow(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    image_id: str


class Label(_CorpusRow):
    """One row of findings.csv. Coordinates are in the image's stored pixels."""

    kind: LabelKind
    x0: Number
    y0: Number
    x1: Number
    y1: Number
    birads: Birads | None = None
    malignant: YesNo | None = None
    shape: str = ""
    margins: str = ""
    outline: Outline | None = None
    region: Outline | None = None  # drawn loosely around the finding

    @model_validator(mode="after")
    def _validate_box_area(self) -> Self:
        if self.is_soft_tissue and (self.x1 <= self.x0 or self.y1 <= self.y0):
            raise ValueError("x1 and y1 must be greater than x0 and y0")
        return self

    def has_kind(self, kind: LesionKind) -> bool:
        """Returns whether the label is of `kind`. "mass+distortion" matches both kinds."""
        return kind in self.kind.split("+")

    def parse_descriptors(self) -> tuple[set[Shape], set[Margins]]:
        """Returns `shape` and `margins` as BI-RADS terms. Other words, such as "lymph node", are ignored."""
        shapes = {shape for shape in Shape if shape in _extract_terms(self.shape)}
        margins = {margin for margin in Margins if margin in _extract_terms(self.margins)}
        return shapes, margins

    @property
    def is_mass(self) -> bool:
        """Whether it is a mass, with or without distortion."""
        return self.has_kind(LesionKind.MASS)

    @property
    def is_distortion(self) -> bool:
        """Whether it is a distortion, with or without a mass."""
        return self.has_kind(LesionKind.DISTORTION)

    @property
    def is_soft_tissue(self) -> bool:
        """Whether it is anything but calcifications."""
        return not self.kind.startswith("calcification")

    @property
    def is_lesion(self) -> bool:
        """Whether it is anything but a single calcification."""
        return self.kind != "calcification"

    @property
    def box(self) -> np.ndarray:
        """The box as (x0, y0, x1, y1)."""
        return np.array([self.x0, self.y0, self.x1, self.y1])


class CorpusImage(_CorpusRow):
    """One row of images.csv, with its labels."""

    dataset: str
    patient_id: str
    study_id: str | None = None
    fold: Integer
    file: Path
    # Required for a non-DICOM file, like the spacing. For a DICOM file it comes from the header.
    acquisition: AcquisitionCell = Acquisition.DIGITAL
    laterality: Side | None = None
    view: Annotated[str, AfterValidator(str.upper)] | None = None
    # Excluded from dumps, and so from the corpus digest in a training run's run.json.
    patient_orientation: Orientation | None = Field(None, exclude=True)
    row_spacing_mm: Spacing = 1
    column_spacing_mm: Spacing = 1
    birads: Birads | None = None
    malignant: YesNo | None = None
    density: Density | None = None
    findings_complete: YesNo = False
    has_calcifications: YesNo | None = None
    tissue_file: Path | None = None
    # The original's digest, if `file` is a converted copy. A bundle identifies its training images by it.
    content_digest: Annotated[str, Field(pattern="^[0-9a-f]{16}$")] | None = Field(None, exclude=True)
    labels: tuple[Label, ...] = ()
    patient_contents: tuple[Path | str, ...] = Field((), exclude=True, repr=False)  # of all images of its patient

    @property
    def content(self) -> Path | str:
        """The identity of its pixels: `content_digest` if set, or else `file`."""
        return self.content_digest or self.file

    @property
    def category(self) -> int | None:
        """`birads` on the reader's scale of 1 to 5: 0 becomes None, and 6 becomes 5."""
        return min(self.birads, 5) if self.birads else None

    @property
    def is_malignant(self) -> bool | None:
        """Whether it shows a cancer: by biopsy, or else from BI-RADS 4. None if neither is known."""
        if self.malignant is None and self.category:
            return self.category >= 4
        return self.malignant

    @property
    def is_labelled(self) -> bool:
        """Whether it has any ground truth."""
        if self.malignant is not None:
            return True
        return bool(self.findings_complete or self.labels or self.category or self.density or self.tissue_file)

    def load_mammogram(self) -> Mammogram:
        """Decodes `file`. Raises UnreadableImageError for a DICOM file that the node would not read."""
        if is_dicom(self.file):
            return load_mammogram(read_header(self.file))
        return Mammogram(
            pixels=read_corpus_image(self.file),
            row_spacing_mm=self.row_spacing_mm,
            column_spacing_mm=self.column_spacing_mm,
            acquisition=self.acquisition,
            laterality=self.laterality,
            view=self.view,
            orientation=parse_orientation(self.patient_orientation or ""),
        )

    def load_tissue_masks(self) -> np.ndarray:
        """Returns the masks of the breast, the muscle and the fibroglandular tissue, in stored pixels."""
        assert self.tissue_file
        levels = read_corpus_image(self.tissue_file)
        breast = levels > 96
        muscle = levels > 224
        fibroglandular = (levels > 160) & ~muscle
        return np.stack([breast, muscle, fibroglandular])


def read_corpus_image(file: Path) -> np.ndarray:
    """Decodes an image file that is not DICOM. Raises a CadnodeError that names file if it is corrupt."""
    try:
        return read_non_dicom_image(file)
    except CorruptFileError as reason:
        raise CadnodeError(f"{file}: {reason}") from reason


def load_corpus(directory: Path) -> list[CorpusImage]:
    """Reads and validates the tables in `directory`, but decodes no pixels. Raises one CadnodeError with all errors."""
    image_table = directory / "images.csv"
    label_table = directory / "findings.csv"
    image_rows = list(parse_rows(image_table, CorpusImage, allow_short_rows=False))
    errors = [f"{image_table}, {message}" for message in _validate_image_rows(image_rows, directory)]

    rows = [parsed_row.row for parsed_row in image_rows if parsed_row.row]
    label_rows = []
    # findings.csv is optional unless a row has findings_complete set.
    if label_table.exists() or any(row.findings_complete for row in rows):
        try:
            label_rows = list(parse_rows(label_table, Label, allow_short_rows=False))
        except CadnodeError as error:
            errors.append(str(error))
    image_ids = {parsed_row.cells.get("image_id") for parsed_row in image_rows}
    errors += [f"{label_table}, {message}" for message in _validate_label_rows(label_rows, image_ids)]

    labels: defaultdict[str, list[Label]] = defaultdict(list)
    for parsed_row in label_rows:
        if parsed_row.row:
            labels[parsed_row.row.image_id].append(parsed_row.row)
    images = []
    for row in rows:
        try:
            images.append(_complete_image(row, directory, labels[row.image_id]))
        except UnreadableImageError as reason:
            errors.append(f"{directory / row.file}: {reason}")
    errors += [f"{label_table}, {message}" for message in _validate_boxes(label_rows, images)]
    if errors:
        raise CadnodeError(*errors)
    return _add_patient_contents(images)


def _add_patient_contents(images: list[CorpusImage]) -> list[CorpusImage]:
    contents: defaultdict[str, tuple[Path | str, ...]] = defaultdict(tuple)
    for image in images:
        contents[image.patient_id] += (image.content,)
    return [image.model_copy(update={"patient_contents": contents[image.patient_id]}) for image in images]


def _validate_image_rows(parsed_rows: list[ParsedRow[CorpusImage]], directory: Path) -> Iterator[str]:
    locations: dict[str, str] = {}
    folds: dict[str, int] = {}
    for parsed_row in parsed_rows:
        row = parsed_row.row
        if row is None:
            yield f"{parsed_row.location}: {parsed_row.error_message}"
            continue
        if locations.setdefault(row.image_id, parsed_row.location) != parsed_row.location:
            first_location = locations[row.image_id]
            yield f"{parsed_row.location}: image_id {row.image_id} is duplicated. It first occurs on {first_location}."
        if folds.setdefault(row.patient_id, row.fold) != row.fold:
            yield f"{parsed_row.location}: patient {row.patient_id} is in two folds. Keep each patient in one."
        for message in _validate_files(row, directory):
            yield f"{parsed_row.location}: {message}"


def _validate_files(row: CorpusImage, directory: Path) -> Iterator[str]:
    paths = [row.tissue_file] if row.tissue_file else []
    if not _is_dicom_file(directory / row.file):
        paths.append(row.file)
    for path in paths:
        if not (directory / path).is_file():
            yield f"the file {path} does not exist."
        elif not cv2.haveImageReader(str(directory / path)):
            yield f"the file {path} is not an image in a known format."
        elif path == row.file:
            missing = [name for name in _NON_DICOM_COLUMNS if name not in row.model_fields_set]
            if missing:
                yield f"{row.image_id} is not a DICOM file, so it needs {', '.join(missing)}."


def _is_dicom_file(path: Path) -> bool:
    return path.is_file() and is_dicom(path)


def _validate_label_rows(parsed_rows: list[ParsedRow[Label]], image_ids: set[str | None]) -> Iterator[str]:
    for parsed_row in parsed_rows:
        if parsed_row.row is None:
            yield f"{parsed_row.location}: {parsed_row.error_message}"
        elif parsed_row.row.image_id not in image_ids:
            yield f"{parsed_row.location}: image_id {parsed_row.row.image_id} is not in images.csv."


def _validate_boxes(parsed_rows: list[ParsedRow[Label]], images: list[CorpusImage]) -> Iterator[str]:
    """Yields an error for each box whose centre is outside its image. A box may extend beyond the image's edge."""
    sizes = {image.image_id: _read_image_size(image.file) for image in images if image.labels}
    for parsed_row in parsed_rows:
        label = parsed_row.row
        size = sizes.get(label.image_id) if label else None
        if not label or not size:
            continue
        width, height = size
        x = (label.x0 + label.x1) / 2
        y = (label.y0 + label.y1) / 2
        if not (0 <= x <= width and 0 <= y <= height):
            description = f"{label.image_id}, which is {width} pixels wide and {height} high"
            yield f"{parsed_row.location}: the box's centre ({x:g}, {y:g}) lies outside {description}."


def _read_image_size(file: Path) -> tuple[int, int] | None:
    """Returns the width and height that a file's header states, if it does."""
    if _is_dicom_file(file):
        header = read_header(file)
        width = int(header.get_float("Columns"))
        height = int(header.get_float("Rows"))
        return (width, height) if width and height else None
    with suppress(OSError, RuntimeError, ValueError, Image.DecompressionBombError), Image.open(file) as image:
        return image.size
    return None


def _complete_image(row: CorpusImage, directory: Path, labels: list[Label]) -> CorpusImage:
    """Returns `row` with `labels`, paths under `directory`, and the metadata from its DICOM header."""
    file = directory / row.file
    tissue_file = directory / row.tissue_file if row.tissue_file else None
    image = row.model_copy(update={"file": file, "tissue_file": tissue_file, "labels": tuple(labels)})
    if not _is_dicom_file(file):
        return image
    header = read_header(file)
    metadata = {
        "study_id": row.study_id or header.study_instance_uid,
        "laterality": row.laterality or header.laterality,
        "view": row.view or header.view,
        "acquisition": get_acquisition(header),
    }
    return image.model_copy(update=metadata)
