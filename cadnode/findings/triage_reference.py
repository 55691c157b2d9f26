"""The scores of a reference population, and the limits of the triage bands on them."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from cadnode.findings.mammogram import Acquisition

MIN_REFERENCE_EXAM_COUNT = 20  # for deciles
_DECILE_COUNT = 9
_HIGHEST_LOW_RANK = 7
_SCORE_DIGITS = 6
_SCORE_STEP = 10.0**-_SCORE_DIGITS


@dataclass(frozen=True)
class TriageReference:
    """The band limits and deciles of exam scores for images of one acquisition."""

    acquisition: Acquisition
    low_below: float
    high_from: float
    deciles: tuple[float, ...] = ()  # the highest score of each rank from 1 to 9; empty without a population
    exam_count: int = 0  # of the population
    make: str = ""  # the manufacturer; empty for the fallback reference

    def __post_init__(self) -> None:
        if not 0 <= self.low_below <= self.high_from:
            raise ValueError(f"low_below is {self.low_below}, and must be from 0 to high_from, {self.high_from}")
        if len(self.deciles) not in (0, _DECILE_COUNT) or list(self.deciles) != sorted(self.deciles):
            raise ValueError(f"deciles must be empty, or {_DECILE_COUNT} scores in ascending order")

    def get_rank(self, score: float) -> int | None:
        """Returns the rank of `score` from 1 to 10, or None without deciles. A tie takes the lower rank."""
        return 1 + bisect_left(self.deciles, score) if self.deciles else None


def fit_reference(
    acquisition: Acquisition, scores: Sequence[float], high_from: float | None = None, manufacturer: str = ""
) -> TriageReference:
    """Returns the reference of the cancer-free exams with `scores`.

    `low` covers ranks 1 to 7. `high` starts at `high_from`, by default at rank 10. Without `scores`, `high_from` is
    required, and the reference has no deciles.
    """
    if high_from is not None and not len(scores):
        return TriageReference(acquisition, high_from, high_from, make=manufacturer)
    import numpy as np  # `import cadnode` loads this module, and most commands need no NumPy

    # This estimator leaves a tenth of new exams in each rank, however small the population.
    quantiles = np.quantile(scores, np.arange(1, _DECILE_COUNT + 1) / 10, method="weibull")
    deciles = tuple(quantiles.round(_SCORE_DIGITS).tolist())
    if high_from is None:
        high_from = round(deciles[-1] + _SCORE_STEP, _SCORE_DIGITS)
    low_below = min(round(deciles[_HIGHEST_LOW_RANK - 1] + _SCORE_STEP, _SCORE_DIGITS), high_from)
    return TriageReference(acquisition, low_below, high_from, deciles, len(scores), manufacturer)


def select_reference(
    references: Sequence[TriageReference], acquisition: Acquisition, manufacturer: str
) -> TriageReference | None:
    """Returns the reference of `manufacturer` for `acquisition`, or else the common one, or None."""
    by_manufacturer = {reference.make: reference for reference in references if reference.acquisition == acquisition}
    return by_manufacturer.get(manufacturer) or by_manufacturer.get("")
