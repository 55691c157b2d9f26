"""Searches of an archive that truncates results or lacks keys."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cadnode.node.retrieval.archive import Matches, RequestFailedError
from cadnode.node.retrieval.search import find_accession_number, find_day
from tests.support.source import matches

DAY = date(2025, 3, 4)


class FakeArchive:
    def __init__(self, studies, cap=None, reports_truncation=False, ignored=(), refused=()):
        self.studies = studies
        self.cap = cap
        self.reports_truncation = reports_truncation
        self.ignored = ignored
        self.refused = refused
        self.queries = 0

    def find(self, level, keys):
        self.queries += 1
        if any(name in keys for name in self.refused):
            raise RequestFailedError("Unknown key.")
        known = {name: key for name, key in keys.items() if name not in self.ignored}
        found = [
            study_keys
            for study_keys in self.studies
            if all(matches(study_keys[name], key) for name, key in known.items())
        ]
        responses = [
            {name: study_keys[name] if name in known else "" for name in keys} for study_keys in found[: self.cap]
        ]
        is_capped = len(responses) < len(found)
        return Matches(level, responses, is_capped and self.reports_truncation)


def make_study(number, time="090000", **keys):
    return {
        "StudyInstanceUID": f"1.{number}",
        "StudyDate": "20250304",
        "StudyTime": time,
        "AccessionNumber": f"A{1000 + number}",
        "PatientID": f"P{number}",
        "ModalitiesInStudy": "MG\\SR",
    } | keys


def get_uids(studies):
    return sorted(study_keys["StudyInstanceUID"] for study_keys in studies)


TIMES = st.times().map(lambda time: f"{time:%H%M%S.%f}") | st.sampled_from(["000000", "090000", "115959"])


@given(
    times=st.lists(TIMES, max_size=25),
    cap=st.integers(2, 12),
    reports_truncation=st.booleans(),
    ignored=st.sets(st.sampled_from(["StudyTime", "ModalitiesInStudy"])),
)
def test_find_day_finds_all_studies_with_reported_or_silent_truncation(times, cap, reports_truncation, ignored):
    studies = [make_study(number, time) for number, time in enumerate(times)]
    found = find_day(
        FakeArchive([make_study(99, StudyDate="20250305"), *studies], cap, reports_truncation, ignored), DAY
    )
    assert get_uids(found.studies) == get_uids(studies)
    assert found.error_message is None


def test_an_ordinary_day_takes_three_queries():
    archive = FakeArchive([make_study(number, f"{8 + number % 9:02}3000") for number in range(200)])
    assert len(find_day(archive, DAY).studies) == 200
    assert archive.queries == 3


def test_query_is_split_by_patient_id_without_time_or_accession_number():
    studies = [make_study(number, "", AccessionNumber="") for number in range(9)]
    assert get_uids(find_day(FakeArchive(studies, cap=3), DAY).studies) == get_uids(studies)


@pytest.mark.parametrize(
    ("cap", "reports_truncation", "is_complete"), [(3, True, False), (20, False, False), (None, False, True)]
)
def test_unavoidable_result_limit_is_reported(cap, reports_truncation, is_complete):
    alike = [make_study(number, AccessionNumber="", PatientID="") for number in range(30 if cap else 5)]
    assert find_day(FakeArchive(alike, cap, reports_truncation), DAY).may_be_truncated != is_complete


def test_other_modalities_are_excluded_only_if_source_returns_modalities():
    studies = [make_study(1), make_study(2, ModalitiesInStudy="CT")]
    assert get_uids(find_day(FakeArchive(studies), DAY).studies) == ["1.1"]
    assert get_uids(find_day(FakeArchive(studies[1:]), DAY).studies) == []
    assert get_uids(find_day(FakeArchive(studies, refused=["ModalitiesInStudy"]), DAY).studies) == ["1.1", "1.2"]
    assert get_uids(find_day(FakeArchive([make_study(1, ModalitiesInStudy="")]), DAY).studies) == ["1.1"]


@pytest.mark.parametrize(
    ("number", "expected"),
    [("A1001", ["1.1"]), ("a1001", ["1.1"]), ("4711", ["1.2"]), ("12", ["1.3"]), ("A100", []), ("A*", [])],
)
def test_an_accession_number_finds_its_own_exam_and_no_other(number, expected):
    numbers = {2: "00004711", 3: "12", 4: "012"}
    archive = FakeArchive([make_study(1), *(make_study(uid, AccessionNumber=text) for uid, text in numbers.items())])
    assert get_uids(find_accession_number(archive, number).studies) == expected


def test_ignored_accession_number_key_returns_no_study():
    assert find_accession_number(FakeArchive([make_study(1)], ignored=["AccessionNumber"]), "B7").studies == []


@pytest.mark.parametrize(
    ("modalities", "is_found"),
    [
        *((text, True) for text in ("*", "US\\*", "UNKNOWN", "OT", "SR", "PR\\KO", "mg", "US,MG", "US/MG")),
        *((text, False) for text in ("US", "CT\\SR", "MR\\OT", "EMG")),
    ],
)
def test_study_is_excluded_only_for_defined_other_modalities(modalities, is_found):
    assert bool(find_day(FakeArchive([make_study(1, ModalitiesInStudy=modalities)]), DAY).studies) == is_found


def test_study_with_one_row_per_modality_is_found_once():
    rows = [make_study(1, ModalitiesInStudy=modality) for modality in ("MG", "SR", "US")]
    assert get_uids(find_day(FakeArchive(rows), DAY).studies) == ["1.1"]


@pytest.mark.parametrize("cap", [None, 3])
def test_match_without_study_uid_is_reported_with_its_cause(cap):
    studies = [make_study(number, f"{10 + number}0000") for number in range(6)]
    studies[1]["StudyInstanceUID"] = ""
    archive = FakeArchive(studies, cap)
    found = find_day(archive, DAY)
    assert len(found.studies) == 5
    assert found.error_message == "The source lists an exam without a Study Instance UID, which cannot be retrieved."
    assert archive.queries < 20
    assert find_accession_number(archive, "A1001").error_message == found.error_message


def test_match_of_another_modality_without_study_uid_is_no_error():
    studies = [make_study(1), make_study(2, StudyInstanceUID="", ModalitiesInStudy="CT")]
    assert find_day(FakeArchive(studies), DAY).error_message is None


@given(day_count=st.integers(0, 40), adjacent_count=st.integers(1, 5), cap=st.integers(5, 50))
def test_adjacent_days_show_whether_a_source_without_optional_matching_truncates(day_count, adjacent_count, cap):
    studies = [make_study(100 + number, StudyDate="20250303") for number in range(adjacent_count)]
    studies += [make_study(number, AccessionNumber="") for number in range(day_count)]
    found = find_day(FakeArchive(studies, cap, refused=["StudyTime", "PatientID"]), DAY)
    assert len(found.studies) == min(day_count, cap)
    assert found.may_be_truncated == (day_count >= cap)
