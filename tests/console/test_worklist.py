"""The worklist's searches, orders and neighbours, on both databases."""

import json
import unicodedata
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from cadnode.console import worklist
from cadnode.console.worklist import WorklistQuery
from cadnode.store.tables.audit import AuditEvent
from cadnode.store.text_normalization import MAX_TEXT_LENGTH, build_name_key, normalize_identifier
from tests.support.console import add_study, correct_patient, make_client
from tests.support.fixed_delay import FixedDelayReader
from tests.support.images import make_small_mammogram
from tests.support.in_process_node import InProcessNode

NAMES = {
    "P1": "Müller^Åsa",
    "P2": "GARCÍA-LÓPEZ^ANA",
    "P3": "YILMAZ^İPEK",
    "P4": "O\N{RIGHT SINGLE QUOTATION MARK}Brien^Siobhán",
    "P5": "OBRIEN^KATE",
    "P6": unicodedata.normalize("NFD", "Nguyễn^Thị Đào"),
    "P7": "Groß^Søren",
    "P8": "Παπαδοπούλου^Ελένη",
    "P9": "Yamada^Hanako=山田^花子=ﾔﾏﾀﾞ^ﾊﾅｺ",
    "p%10": "van\N{NO-BREAK SPACE}der Berg^Łucja",
}
SEARCHES = {
    "muller": ["P1"],
    "ÅSA, Mül": ["P1"],
    unicodedata.normalize("NFD", "MÜLLER"): ["P1"],
    "lópez": ["P2"],
    "garcia lopez": ["P2"],
    "garcialopez ana": ["P2"],
    "García\N{EN DASH}López": ["P2"],
    "y\N{LATIN SMALL LETTER DOTLESS I}lmaz": ["P3"],
    "ipek": ["P3"],
    "o'brien": ["P4", "P5"],
    "O\N{ACUTE ACCENT}Brien kate": ["P5"],
    "o\N{MODIFIER LETTER APOSTROPHE}brien": ["P4", "P5"],
    "o brien": ["P4", "P5"],
    "obrien": ["P4", "P5"],
    "Nguyễn dao": ["P6"],
    "gross soren": ["P7"],
    "ΠΑΠΑΔΟΠΟΥΛΟΥ": ["P8"],
    "山田": ["P9"],
    "ヤマダ": ["P9"],
    "berg lucja": ["p%10"],
    "vanderberg": ["p%10"],
    "p1": ["P1"],
    "P%10": ["p%10"],
    "uller": [],
    "muller ana": [],
    "%": [],
    "_": [],
    "^": [],
    "-": [],
    "^\0' OR 1=1": [],
}


def list_patients(browser, **query):
    return [entry["patient_id"] for entry in browser.get("/api/studies", params=query).json()]


def test_a_search_ignores_case_accents_composed_forms_hyphens_and_apostrophes(database, tmp_path):
    for number, (patient_id, name) in enumerate(NAMES.items()):
        add_study(database, name, patient_id, f"ACC-100{number}")
    add_study(database, "", "")
    browser = make_client(database, tmp_path, "viewer")
    assert {text: sorted(list_patients(browser, patient=text)) for text in SEARCHES} == SEARCHES
    for typed in ("acc-1003", "ACC1003 ", "Acc\N{NON-BREAKING HYPHEN}1003"):
        assert list_patients(browser, accession=typed) == ["P4"]
    assert list_patients(browser, accession="acc-100") == []
    assert list_patients(browser, accession="-") == []


@given(st.text(st.characters(categories=["Lu", "Ll"], max_codepoint=0x1EFF), max_size=20))
def test_composed_and_decomposed_names_have_one_key(name):
    assert build_name_key(unicodedata.normalize("NFD", name)) == build_name_key(unicodedata.normalize("NFC", name))


@given(st.text(max_size=2 * MAX_TEXT_LENGTH))
def test_any_identifier_gives_a_key_that_can_be_indexed(text):
    key = normalize_identifier(text)
    assert len(key) <= MAX_TEXT_LENGTH
    assert key.isprintable()


def test_a_corrected_study_is_listed_under_its_present_patient_alone(database, tmp_path):
    correct_patient(database, add_study(database, "WRONG^WILMA", "W1"), "RIGHT^RITA", "R1")
    correct_patient(database, add_study(database, "MAIDEN^MIA", "M1"), "MARRIED^MIA", "M1")
    browser = make_client(database, tmp_path, "viewer")
    found = {text: list_patients(browser, patient=text) for text in ("W1", "wrong", "R1", "right", "maiden", "married")}
    assert found == {"W1": [], "wrong": [], "R1": ["R1"], "right": ["R1"], "maiden": ["M1"], "married": ["M1"]}


def add_a_day(database):
    return [
        add_study(database, patient_id="high", score=0.9, marks=2, study_date="2026-01-05"),
        add_study(database, patient_id="unread", score=None, study_date="2026-03-01"),
        add_study(database, patient_id="low", score=0.2, unread=1),
        add_study(database, patient_id="old", score=None, state="too_old"),
        add_study(database, patient_id="tied", score=0.2),
    ]


def test_orders_and_filters(database, tmp_path):
    add_a_day(database)
    browser = make_client(database, tmp_path, "viewer")
    assert list_patients(browser, patient=" ", since="") == ["tied", "old", "low", "unread", "high"]
    assert list_patients(browser, order="score") == ["unread", "high", "low", "tied", "old"]
    assert list_patients(browser, show="marked") == ["high"]
    assert list_patients(browser, show="unread") == ["old", "low", "unread"]
    assert list_patients(browser, since="2026-01-06", until="2026-03-01") == ["unread"]
    assert list_patients(browser, limit=1, offset=1) == ["old"]


def test_the_worklist_names_missing_views_withholds_their_score_and_filters_by_triage(database, tmp_path):
    add_study(database, patient_id="one-sided", score=0.01, missing_views=["L CC", "L MLO"])
    add_study(database, patient_id="cancer", score=0.9, marks=1, triage="high", triage_rank=10)
    add_study(database, patient_id="normal", score=0.05, triage="low", triage_rank=2)
    browser = make_client(database, tmp_path, "viewer")
    assert list_patients(browser, order="score") == ["cancer", "one-sided", "normal"]
    assert list_patients(browser, show="unread") == ["one-sided"]
    assert list_patients(browser, triage="low") == ["normal"]
    page = browser.get("/studies?patient=one-sided").text
    assert "Missing L CC, L MLO" in page
    assert "<meter" not in page
    assert "High 10" in browser.get("/studies?triage=high").text


class HalfBlindReader(FixedDelayReader):
    def assess(self, mammogram):
        return replace(super().assess(mammogram), hidden_tissue="An implant hides some tissue.")


def test_a_study_with_tissue_that_was_not_searched_is_not_called_analysed(database, tmp_path, monkeypatch):
    local_node = InProcessNode(database, tmp_path)
    local_node.send(make_small_mammogram(study="1.1", PatientID="whole"))
    monkeypatch.setattr("tests.support.in_process_node.FixedDelayReader", HalfBlindReader)
    local_node.restart()
    local_node.send(make_small_mammogram(study="1.2", PatientID="hidden"))
    browser = make_client(database, tmp_path, "viewer")
    assert list_patients(browser, show="unread") == ["hidden"]
    page = browser.get("/studies?patient=hidden").text
    assert "1 image partly searched" in page
    assert ">Analysed<" not in page
    assert ">Analysed<" in browser.get("/studies?patient=whole").text


def test_neighbour_urls_follow_worklist_order_and_link_to_the_right_page(database):
    studies = {study.id: study for study in add_a_day(database)}
    with database.read() as session:
        for order in ("time", "score"):
            query = WorklistQuery(order=order, patient="doe")
            listed = [entry.id for entry in worklist.list_entries(session, query)]
            urls = [None, *map(query.build_study_url, listed), None]
            for index, study_id in enumerate(listed):
                found = worklist.find_neighbours(session, query, studies[study_id])
                assert (found.previous_url, found.next_url) == (urls[index], urls[index + 2])
                assert (found.position, found.total) == (index + 1, 5)
        found = worklist.find_neighbours(session, WorklistQuery(order="score", limit=2), studies[3])
    assert found.worklist_url == "/studies?order=score&limit=2&offset=2#study-3"


def test_a_page_that_updates_itself_is_audited_only_when_it_lists_another_study(database, tmp_path):
    browser = make_client(database, tmp_path, "viewer")
    add_study(database)
    for headers in ({"X-Refresh": "1"}, {"X-Refresh": "1"}, {}):
        browser.get("/studies", headers=headers)
    add_study(database)
    browser.get("/studies", headers={"X-Refresh": "1"})
    with database.read() as session:
        details = session.scalars(select(AuditEvent.detail).filter_by(event="searched").order_by(AuditEvent.id))
        assert [json.loads(detail)["listed"] for detail in details] == [[1], [1], [2, 1]]
