"""The transitions of a study's state."""

import pytest

from cadnode.store.studies.lifecycle import TRANSITIONS, StudyEvent, apply_event
from cadnode.store.tables.studies import Study, StudyState


def test_every_state_can_be_reached_and_reopened():
    assert set(TRANSITIONS.values()) == set(StudyState)
    assert {TRANSITIONS[state, StudyEvent.OPENED] for state in StudyState} == {StudyState.COLLECTING}


def test_study_that_is_collecting_cannot_become_reported():
    study = Study(id=1, state=StudyState.COLLECTING)
    with pytest.raises(ValueError, match="from state collecting on event reported"):
        apply_event(study, StudyEvent.REPORTED)
    assert study.state == StudyState.COLLECTING
