"""A site's outcomes: which exams had cancer, on which side, and which the radiologists recalled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import AliasChoices, Field

from cadnode.spreadsheets.accession_numbers import AccessionRow
from cadnode.spreadsheets.cells import SIDES, YES_NO, build_choice_validator, normalize_word

_BOTH = ("b", "both", "bilateral", "lr", "rl", "l+r", "r+l", "l/r", "r/l", "l,r", "r,l", "l&r", "left and right")
_SIDES = {word: frozenset(side) for word, side in SIDES.items()}
_SIDES |= dict.fromkeys(_BOTH, frozenset("LR"))
_SIDES |= dict.fromkeys(("", "none", "unknown"), frozenset())
_CANCER = YES_NO | dict.fromkeys(("cancer", "malignant"), True)
_CANCER |= dict.fromkeys(("no cancer", "benign", "normal"), False)
_RECALLED = YES_NO | dict.fromkeys(("recall", "recalled"), True) | dict.fromkeys(("no recall", "not recalled"), False)

_CANCER_COLUMNS = AliasChoices(
    "cancer", "cancer yes/no", "cancer y/n", "has cancer", "breast cancer", "cancer diagnosed", "malignant", "outcome"
)
_SIDE_COLUMNS = AliasChoices("side", "cancer side", "side of cancer", "side l/r", "laterality")
_RECALL_COLUMNS = AliasChoices(
    "recalled",
    "recall",
    "radiologist recall",
    "radiologists recall",
    "radiologist recalled",
    "recalled by radiologist",
    "recalled by radiologists",
    "reader recall",
)


class OutcomeRow(AccessionRow):
    """A row of an outcomes file. An unrecognised `side` or `recalled` counts as empty, and the row stays valid."""

    cancer: Annotated[bool, build_choice_validator(_CANCER, "yes or no"), Field(validation_alias=_CANCER_COLUMNS)]
    side: Annotated[str, Field(validation_alias=_SIDE_COLUMNS)] = ""
    recalled: Annotated[str, Field(validation_alias=_RECALL_COLUMNS)] = ""

    @property
    def sides(self) -> frozenset[str]:
        """The sides that the row applies to: L, R, both, or none if it is not stated."""
        return _SIDES.get(normalize_word(self.side), frozenset())

    @property
    def was_recalled(self) -> bool | None:
        """Whether the radiologists recalled the exam, if the row says."""
        return _RECALLED.get(normalize_word(self.recalled))

    def list_warnings(self) -> list[str]:
        """Returns a message for each cell that counts as empty because its value is not recognised."""
        warnings = []
        if self.side and normalize_word(self.side) not in _SIDES:
            warnings.append(f'side is "{self.side}": write L, R or both.')
        if self.recalled and self.was_recalled is None:
            warnings.append(f'recalled is "{self.recalled}": write yes or no.')
        return warnings


@dataclass(frozen=True, slots=True)
class ExamOutcome:
    """An exam's ground truth, and whether it was recalled."""

    cancer: bool
    sides: frozenset[str] = frozenset()  # of the cancer; empty if unknown
    recalled: bool | None = None


def merge_rows(rows: Sequence[OutcomeRow]) -> ExamOutcome | None:
    """Returns the combined outcome of an exam's `rows`, or None if they contradict each other.

    Rows for different breasts may differ. A row without a side applies to both.
    """
    for side in "LR":
        side_rows = [row for row in rows if side in row.sides or not row.sides]
        if len({row.cancer for row in side_rows}) > 1 or {True, False} <= {row.was_recalled for row in side_rows}:
            return None
    cancers = [row for row in rows if row.cancer]
    recalls = [row.was_recalled for row in rows if row.was_recalled is not None]
    return ExamOutcome(
        cancer=bool(cancers),
        sides=frozenset(side for row in cancers for side in row.sides),
        recalled=any(recalls) if recalls else None,
    )
