"""A corpus's optional patches.csv: crops around calcification findings, at a finer spacing than whole images have."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict

from cadnode.corpus.dataset import AcquisitionCell, Birads, CorpusImage, Spacing, read_corpus_image
from cadnode.errors import CadnodeError
from cadnode.spreadsheets.cells import Integer, Number, YesNo
from cadnode.spreadsheets.table import read_table


class CalcificationPatch(BaseModel):
    """One row of patches.csv. The box is the finding, in the patch's pixels."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    file: Path
    source: str  # the data set
    patient_id: str
    fold: Integer
    acquisition: AcquisitionCell
    spacing_mm: Spacing
    malignant: YesNo
    x0: Number
    y0: Number
    x1: Number
    y1: Number
    birads: Birads | None = None

    @property
    def box_mm(self) -> np.ndarray:
        """The box as (x0, y0, x1, y1), in millimetres from the top-left corner."""
        return np.array([self.x0, self.y0, self.x1, self.y1]) * self.spacing_mm

    def load_pixels(self) -> np.ndarray:
        """Decodes the file."""
        return read_corpus_image(self.file)


def load_patches(directory: Path, images: list[CorpusImage]) -> list[CalcificationPatch]:
    """Returns the rows of directory/patches.csv, or none without that table. Checks their folds against images."""
    table = directory / "patches.csv"
    if not table.exists():
        return []
    patches = [row.model_copy(update={"file": directory / row.file}) for row in read_table(table, CalcificationPatch)]
    folds = {image.patient_id: image.fold for image in images}
    errors = []
    for patch in patches:
        if not patch.file.is_file():
            errors.append(f"{table}: the file {patch.file} does not exist.")
        if folds.setdefault(patch.patient_id, patch.fold) != patch.fold:
            errors.append(f"{table}: patient {patch.patient_id} is in two folds. Keep each patient in one.")
        if patch.x1 <= patch.x0 or patch.y1 <= patch.y0:
            errors.append(f"{table}: for {patch.file.name}, x1 and y1 must be greater than x0 and y0.")
    if errors:
        raise CadnodeError(*errors)
    return patches
