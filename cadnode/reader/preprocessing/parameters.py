"""The preprocessing parameters that determine a model's input. A bundle's manifest states them."""

from pydantic import BaseModel, ConfigDict, Field

from cadnode.reader.preprocessing.cleaning import FINE_MM
from cadnode.reader.preprocessing.foreground import MARGIN_MM


class Preprocessing(BaseModel):
    """The parameters of `find_breast`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    spacing_mm: float = Field(FINE_MM, ge=FINE_MM)  # of PreprocessedImage.image
    margin_mm: float = Field(MARGIN_MM, ge=0)  # of background that is kept around the tissue
    # Intensities are standardized within the breast, and clipped to this range.
    min_z_score: float = Field(-4, lt=0)
    max_z_score: float = Field(8, gt=0)


DEFAULT_PREPROCESSING = Preprocessing()
