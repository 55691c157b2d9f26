"""The scores of an exam and of each breast, as the coded numbers by which a worklist is ordered."""

from typing import NamedTuple

from pydicom.sr.coding import Code

from cadnode.findings.readings import StudyReading
from cadnode.findings.triage import TriageBand

# The standard's own code is for a probability of cancer, which none of these is.
CODING_SCHEME = "99CADNODE"
SCORES = Code("SCORES", CODING_SCHEME, "Suspicion scores")
EXAM_SCORE = Code("EXAM_SCORE", CODING_SCHEME, "Exam suspicion score")
BREAST_SCORE = Code("BREAST_SCORE", CODING_SCHEME, "Breast suspicion score")
PARTIAL_EXAM_SCORE = Code("EXAM_PARTIAL", CODING_SCHEME, "Exam suspicion score, INCOMPLETE reading")
PARTIAL_BREAST_SCORE = Code("BREAST_PARTIAL", CODING_SCHEME, "Breast suspicion score, INCOMPLETE reading")
LESION_SCORE = Code("SUSPICION", CODING_SCHEME, "Suspicion score")
TRIAGE_BAND = Code("TRIAGE", CODING_SCHEME, "Triage band")
TRIAGE_RANK = Code("TRIAGE_RANK", CODING_SCHEME, "Rank in the reference population")
TRIAGE_BANDS = {band: Code(band.upper(), CODING_SCHEME, band.capitalize()) for band in TriageBand}
ONE_TO_TEN = Code("{1:10}", "UCUM", "range: 1:10")
ZERO_TO_ONE = Code("{0:1}", "UCUM", "range: 0:1")


class CodedScore(NamedTuple):
    """A score or a rank, with the concept that names it."""

    name: Code
    value: float
    side: str | None = None
    unit: Code = ZERO_TO_ONE


def build_coded_scores(reading: StudyReading) -> list[CodedScore]:
    """Return the exam's score, each breast's, and the exam's rank. What was not read has none.

    A score that its Conclusion withholds gets a code of its own, so that no worklist takes it for normal.
    """
    exam = reading.conclusion
    if exam.max_image_score is None:
        return []
    scores = [CodedScore(PARTIAL_EXAM_SCORE if exam.exam_score is None else EXAM_SCORE, exam.max_image_score)]
    for side in "RL":
        breast = reading.conclude_breast(side)
        if breast.max_image_score is not None:
            name = PARTIAL_BREAST_SCORE if breast.breast_score is None else BREAST_SCORE
            scores.append(CodedScore(name, breast.max_image_score, side))
    triage = reading.exam_triage
    if triage and triage.rank:
        scores.append(CodedScore(TRIAGE_RANK, triage.rank, unit=ONE_TO_TEN))
    return scores
