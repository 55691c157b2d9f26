"""The state machine of a study. No other module assigns Study.state."""

from enum import StrEnum

from cadnode.store.tables.studies import Study, StudyState


class StudyEvent(StrEnum):
    """What changes a study's state."""

    OPENED = "opened"  # by an object that is to be read, or by a request
    LEFT_OUT = "left_out"  # all of its images are past receiver.max_study_age_days
    COMPLETED = "completed"
    REPORTED = "reported"
    WITHDRAWN = "withdrawn"
    FOUND_NO_DESTINATION = "found_no_destination"
    ABANDONED = "abandoned"  # its report job has used all its attempts


class CompletionRule(StrEnum):
    """The rule by which a study is complete. The values are codes: the append-only audit log stores them."""

    STANDARD_VIEWS = "four standard views"
    QUIET_PERIOD = "quiet period"
    REQUEST = "request"


# The state None is that of a row that has just been created.
TRANSITIONS: dict[tuple[str | None, StudyEvent], StudyState] = {
    **{(state, StudyEvent.OPENED): StudyState.COLLECTING for state in (None, *StudyState)},
    (None, StudyEvent.LEFT_OUT): StudyState.TOO_OLD,
    (StudyState.COLLECTING, StudyEvent.COMPLETED): StudyState.REPORTING,
    (StudyState.REPORTING, StudyEvent.REPORTED): StudyState.REPORTED,
    (StudyState.REPORTING, StudyEvent.WITHDRAWN): StudyState.WITHDRAWN,
    (StudyState.REPORTING, StudyEvent.FOUND_NO_DESTINATION): StudyState.UNROUTED,
    (StudyState.REPORTING, StudyEvent.LEFT_OUT): StudyState.TOO_OLD,
    (StudyState.REPORTING, StudyEvent.ABANDONED): StudyState.FAILED,
}


def apply_event(study: Study, event: StudyEvent) -> None:
    """Sets the state that follows `event`. Raises ValueError if TRANSITIONS has none for the state of `study`."""
    if (study.state, event) not in TRANSITIONS:
        raise ValueError(f"study {study.id} has no transition from state {study.state} on event {event}")
    study.state = TRANSITIONS[study.state, event]
