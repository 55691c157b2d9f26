"""Turns the readers' feedback on an image into its labels. The study page and the export both show this review."""

import hashlib
from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, Field

from cadnode.feedback.marks import MarkView
from cadnode.feedback.regions import Region
from cadnode.results.lesion_codes import KINDS
from cadnode.store.tables.feedback import Feedback


class Verdict(StrEnum):
    """The kinds of feedback."""

    ACCEPTED = "accepted"
    REJECTED = "rejected"
    ADDED = "added"  # a lesion that the reader drew
    COMPLETE = "complete"  # a confirmation that every lesion of the image is accepted or added
    WITHDRAWN = "withdrawn"  # takes the reader's own verdict back, and is never stored


class Consensus(StrEnum):
    """The combination of the readers' verdicts on a lesion. Only a label is exported."""

    UNJUDGED = "unjudged"
    LABEL = "label"
    REJECTED = "rejected"
    DISPUTED = "disputed"  # accepted by one reader and rejected by another
    DUPLICATE = "duplicate"  # accepted, but another label already covers it


class ReviewedLesion(BaseModel):
    """A mark, a drawing, or an accepted mark of an earlier revision, with each reader's verdict."""

    id: str = Field(description="A tracking UID, or the id of a drawing.")
    title: str
    region: Region = Field(description="What is exported, if it is a label.")
    verdicts: dict[str, Verdict] = Field({}, description="By user name.")
    consensus: Consensus = Consensus.UNJUDGED
    feedback_ids: list[int] = Field([], exclude=True)


class Review(BaseModel):
    """The state of an image's labels."""

    lesions: list[ReviewedLesion] = []
    unjudged: int = Field(0, description="Marks that the PACS shows and that nobody has judged.")
    confirmed_by: list[str] = Field([], description="The image is exported as complete if there is anyone.")
    lapsed_for: list[str] = Field([], description="Readers who confirmed other labels or marks than the present ones.")
    stamp: str = Field("", description="Changes with the marks and labels. A confirmation quotes it as `seen`.")

    def list_regions(self, *consensus_values: Consensus) -> list[Region]:
        """Return the regions of the lesions on which the consensus is one of these."""
        return [lesion.region for lesion in self.lesions if lesion.consensus in consensus_values]


class Confirmed(BaseModel):
    """The labels and marks at the time of a confirmation."""

    labels: list[Region]
    marks: list[Region]


def build_review(marks: list[MarkView], feedback: Sequence[Feedback]) -> Review:
    """Derive an image's labels from `feedback`, oldest first, and the `marks` of its latest report."""
    lesions = _build_lesions(marks, [row for row in feedback if row.verdict != Verdict.COMPLETE])
    _mark_duplicates(lesions)
    required = [mark for mark in marks if mark.is_required]
    judged = {lesion.id for lesion in lesions if lesion.verdicts}
    states = [(lesion.id, lesion.region, lesion.consensus) for lesion in lesions]
    review = Review(
        lesions=lesions,
        unjudged=sum(mark.tracking_uid not in judged for mark in required),
        stamp=compute_stamp(required, states),
    )
    confirmations = [row for row in feedback if row.verdict == Verdict.COMPLETE]
    confirming_users = {row.user_name for row in confirmations if _is_confirmation_valid(row, review, required)}
    review.confirmed_by = sorted(confirming_users)
    review.lapsed_for = sorted({row.user_name for row in confirmations} - confirming_users)
    return review


def compute_stamp(*values: Any) -> str:
    """Return a short digest of `values`, for change detection."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def _build_lesions(marks: list[MarkView], rows: list[Feedback]) -> list[ReviewedLesion]:
    by_id = {mark.tracking_uid: mark for mark in marks}
    subjects: dict[str, list[Feedback]] = {uid: [] for uid in by_id}
    drawings = {row.mark for row in rows if row.verdict == Verdict.ADDED}
    for row in rows:
        subject = row.mark
        if subject not in by_id and subject not in drawings:  # a new model or a new copy renames a mark
            region = Region.model_validate(row)
            subject = next((mark.tracking_uid for mark in marks if mark.is_same_mark(region)), subject)
        subjects.setdefault(subject, []).append(row)
    return [
        _build_lesion(subject, by_id.get(subject), subject_rows)
        for subject, subject_rows in subjects.items()
        if subject in by_id or any(row.verdict != Verdict.REJECTED for row in subject_rows)
    ]


def _build_lesion(subject: str, mark: MarkView | None, rows: list[Feedback]) -> ReviewedLesion:
    inherited_first = sorted(rows, key=lambda row: row.mark == subject)
    verdicts = {row.user_name: Verdict(row.verdict) for row in inherited_first}
    accepting_rows = [row for row in rows if Verdict.REJECTED not in (row.verdict, verdicts[row.user_name])]
    region = mark.region if mark and not accepting_rows else Region.model_validate((accepting_rows or rows)[0])
    origin = "Drawn" if Verdict.ADDED in verdicts.values() else "Accepted"
    return ReviewedLesion(
        id=subject,
        title=mark.title if mark else f"{origin} {KINDS[region.kind].title.lower()}",
        region=region,
        verdicts=verdicts,
        consensus=_compute_consensus(set(verdicts.values())),
        feedback_ids=[row.id for row in rows],
    )


def _compute_consensus(verdicts: set[Verdict]) -> Consensus:
    if not verdicts:
        return Consensus.UNJUDGED
    if Verdict.REJECTED not in verdicts:
        return Consensus.LABEL
    return Consensus.REJECTED if len(verdicts) == 1 else Consensus.DISPUTED


def _mark_duplicates(lesions: list[ReviewedLesion]) -> None:
    """Leave one label for each lesion: the latest drawing, or else the mark of the latest report."""
    labels = [lesion for lesion in lesions if lesion.consensus is Consensus.LABEL]
    drawn = [lesion for lesion in labels if Verdict.ADDED in lesion.verdicts.values()]
    accepted = [lesion for lesion in labels if lesion not in drawn]
    retained: list[Region] = []
    for lesion in [*reversed(drawn), *accepted]:
        if any(lesion.region.is_same_lesion(region) for region in retained):
            lesion.consensus = Consensus.DUPLICATE
        else:
            retained.append(lesion.region)


def _is_confirmation_valid(confirmation: Feedback, review: Review, required: Sequence[Region]) -> bool:
    """Return whether the labels are still the confirmed ones, and no mark has been added."""
    confirmed = Confirmed.model_validate(confirmation.confirmed)
    return (
        not review.unjudged
        and not review.list_regions(Consensus.DISPUTED)
        and _is_subset(required, confirmed.marks)
        and _is_subset(review.list_regions(Consensus.LABEL), confirmed.labels)
        and _is_subset(confirmed.labels, review.list_regions(Consensus.LABEL, Consensus.DUPLICATE))
    )


def _is_subset(regions: Sequence[Region], candidates: Sequence[Region]) -> bool:
    return all(any(region.is_unchanged(candidate) for candidate in candidates) for region in regions)
