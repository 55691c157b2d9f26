"""Pages of the console over 100,000 studies and a million audit events, on both databases."""

import itertools
import json
import random
import statistics
import time
from datetime import UTC, datetime
from urllib.parse import urlencode

from sqlalchemy import insert, text

from cadnode.store.audit import format_timestamp
from cadnode.store.database import Database
from cadnode.store.tables.audit import AuditEvent
from cadnode.store.tables.deliveries import Delivery
from cadnode.store.tables.identities import Identity
from cadnode.store.tables.studies import Instance, Report, Study
from tests.benchmarks.common import measure_median_seconds, scale_count
from tests.support.console import make_client
from tests.support.postgres import Postgres

BATCH = 1000
STUDIES = BATCH * scale_count(100)
SECONDS_APART = 365 * 86400 / STUDIES  # a year in all
FIRST_TIME = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
EVENTS_OF_A_STUDY = 10
PACS = {"name": "pacs", "ae_title": "PACS", "host": "127.0.0.1", "port": 4242}  # it is never called
FILTERS = {
    "patient": ["p777", "name77", "nobody"],
    "accession": ["a777"],
    "study": ["1.777"],
    "ae_title": ["pacs", "NONE"],
    "user": ["USER3"],
    "event": ["viewed", "deleted"],
    "outcome": ["failure"],
    "since": ["2026-06-01"],
    "until": ["2026-02-01"],
}
PAGES = (
    "/studies",
    "/studies?order=score",
    "/studies?patient=name77",
    "/studies?show=unread",
    "/studies/777?order=score",
    "/audit/studies/777",
    "/audit?patient=p777&export=csv",
    "/users",
    "/system",
    "/metrics",
)


def get_received_time(number):
    return time.time() - SECONDS_APART * (STUDIES - number)


def make_identity(number):
    """Each patient has two studies."""
    patient = number % (STUDIES // 2)
    return {"patient_id": f"P{patient}", "patient_name": f"Name{patient}^Given", "accession_number": f"A{number}"}


def make_study_rows(number, rng):
    row = {"id": number, "uid": f"1.{number}", "state": "reported", "last_received_at": get_received_time(number)}
    stage = rng.choices([None, "skipped", "unread"], weights=[89, 10, 1])[0]
    error_fields = {"stage": stage, "problem": "It is a raw image." if stage else None}
    return [row | make_identity(number) | error_fields | {"score": rng.random(), "marks": number % 2, "unread": 0}]


def make_report_rows(number, rng):
    return [
        {
            "id": number,
            "study_id": number,
            "revision": 1,
            "fingerprint": "",
            "created_at": get_received_time(number) + 9,
        }
    ]


def make_delivery_rows(number, rng):
    row = {"report_id": number, "destination": "pacs", "sop_instance_uid": "3", "file": "results/3"}
    return [
        row | {"kind": kind, "delivered_at": get_received_time(number) + 10}
        for kind in ("cad_sr", "measurement_report")
    ]


def make_identity_rows(number, rng):
    row = make_identity(number)
    keys = {
        "patient_id_key": row["patient_id"].lower(),
        "name_key": " " + row["patient_name"].lower().replace("^", " "),
        "accession_key": row["accession_number"].lower(),
    }
    return [row | keys | {"study_id": number}]


def make_instance_rows(number, rng):
    row = {"study_id": number, "received_at": get_received_time(number), "status": "read", "marks": 0, "score": 0.1}
    row |= {"calling_ae_title": "UNIT", "association": "a", "station": f"UNIT{number % 8}"} | make_identity(number)
    return [row | {"sop_instance_uid": f"2.{number}.{view}", "sha256": f"{number}.{view}"} for view in range(4)]


def make_event_rows(number, rng):
    """They are written past the hash chain, which no query reads."""
    study = {"study_instance_uid": f"1.{number}"}
    modality = {"ae_title": f"UNIT{number % 8}"}
    user = {"user_name": f"user{number % 10}"}
    listed = list(range(max(1, number - 49), number + 1))
    events = [
        ("association", modality, {"address": "10.0.0.1"}),
        ("received", study | modality, {"file": "spool/" + 70 * "0"}),
        ("read", study, {"view": "L CC", "model": 64 * "0"}),
        ("reported", study, {"revision": 1, "marks": 0}),
        ("delivered", study | {"ae_title": "PACS"}, {"revision": 1, "destination": "pacs", "kind": "cad_sr"}),
        ("login", user, {"address": "10.0.0.2"}),
        ("searched", user, {"what": "worklist", "listed": listed}),
        ("viewed", study | user, {"what": "study", "revision": 1}),
        ("viewed", study | user, {"what": "image"}),
        ("viewed", study | user, {"what": "image"}),
    ]
    rows = []
    for index, (event, names, detail) in enumerate(events):
        row = {
            "id": (number - 1) * EVENTS_OF_A_STUDY + index + 1,
            "time": format_timestamp(datetime.fromtimestamp(FIRST_TIME + SECONDS_APART * number + index, UTC)),
            "event": event,
            "outcome": "failure" if rng.random() < 0.005 else "success",
            "detail": json.dumps(detail),
            "hash": 64 * "0",
        }
        rows.append(row | dict.fromkeys(("study_instance_uid", "ae_title", "user_name")) | names)
    return rows


def fill(database):
    rng = random.Random(0)
    makers = {
        Study: make_study_rows,
        Identity: make_identity_rows,
        Instance: make_instance_rows,
        Report: make_report_rows,
        Delivery: make_delivery_rows,
        AuditEvent: make_event_rows,
    }
    for first in range(1, STUDIES, BATCH):
        with database.write() as session:
            for table, make_rows in makers.items():
                rows = [row for number in range(first, first + BATCH) for row in make_rows(number, rng)]
                session.connection().execute(insert(table), rows)
    if database.is_shared:  # as autovacuum soon would
        with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.execute(text("VACUUM ANALYZE"))


def list_audit_urls():
    """The audit page with no filter, each filter, and each pair of filters."""
    singles = [(name, value) for name, values in FILTERS.items() for value in values]
    pairs = [(first, second) for first, second in itertools.combinations(singles, 2) if first[0] != second[0]]
    filters = [[], *([single] for single in singles), *pairs]
    return [f"/audit?{urlencode(selected)}" for selected in filters]


def measure_milliseconds(browser, url):
    return 1000 * measure_median_seconds(lambda: browser.get(url).raise_for_status(), 3)


def measure(name, database, directory):
    with make_client(database, directory, "admin", destinations=[PACS]) as browser:
        times = {url: measure_milliseconds(browser, url) for url in list_audit_urls()}
        print(f"{name}, {STUDIES:,} studies")
        print(f"{len(times)} audit pages, median {statistics.median(times.values()):.0f} ms. The slowest:")
        for url in sorted(times, key=times.get)[-5:]:
            print(f"  {url} {times[url]:.0f} ms")
        print("Other pages:")
        for url in PAGES:
            print(f"  {url} {measure_milliseconds(browser, url):.0f} ms", flush=True)


def run(directory):
    with Postgres() as postgres:
        databases = {"PostgreSQL": Database(directory, postgres.create_database()), "SQLite": Database(directory)}
        for name, database in databases.items():
            database.migrate()
            fill(database)
            measure(name, database, directory)
