"""The console without a node, on a database that a test fills."""

import itertools
import multiprocessing
import re
import threading
import time
from contextlib import contextmanager
from datetime import datetime
from unittest import mock

from fastapi.testclient import TestClient

from cadnode.console.app import create_app
from cadnode.console.server import run_console
from cadnode.settings import Settings
from cadnode.store import accounts, audit, search
from cadnode.store.tables.studies import Study

PASSWORD = "correct horse battery"
_NUMBERS = itertools.count(1)


def make_client(database, directory, role=None, name=None, **settings):
    """With a role, it carries the token of a new user, who is named after the role unless a name is given."""
    browser = TestClient(create_app(Settings(data_dir=directory, **settings), database), follow_redirects=False)
    if role:
        with database.write() as session:
            user = accounts.add_user(session, name or role, role, "test")
            browser.headers["Authorization"] = (
                f"Bearer {accounts.issue_credential(session, accounts.CredentialKind.TOKEN, user.name)}"
            )
    return browser


@contextmanager
def serve_console(settings):
    """Runs a real console on a migrated database, and yields its URL without the closing slash."""
    near, far = multiprocessing.Pipe()
    thread = threading.Thread(target=run_console, args=(settings, far, [], ""))
    thread.start()
    with near:
        assert near.poll(60)
        yield near.recv()["console"].removesuffix("/")
    thread.join()


def add_user(database, name, role):
    """Adds a user who can log in with PASSWORD."""
    password_hash = accounts.hash_password(PASSWORD)
    with database.write() as session:
        accounts.add_user(session, name, role, "test").password_hash = password_hash


def add_study(database, patient_name="DOE^JANE", patient_id="P0", accession_number="", **columns):
    """Adds the row of a study that was reported, and is the newest so far."""
    number = next(_NUMBERS)
    defaults = {"uid": f"1.2.{number}", "state": "reported", "last_received_at": time.time() + number / 1000}
    defaults |= {"score": 0.1, "marks": 0, "unread": 0}
    identity = {"patient_id": patient_id, "patient_name": patient_name, "accession_number": accession_number}
    with database.write() as session:
        study = Study(**defaults | identity | columns)
        study.is_fully_read = study.score is not None and not (
            study.unread or study.partly_searched or study.missing_views
        )
        session.add(study)
        session.flush()
        search.add_identity(session, study, **identity)
    return study


def correct_patient(database, study, patient_name, patient_id):
    with database.write() as session:
        stored = session.get_one(Study, study.id)
        stored.patient_name = patient_name
        stored.patient_id = patient_id
        search.add_identity(session, stored, patient_id, patient_name, stored.accession_number)


def record(database, event, outcome="success", at=None, **fields):
    """Adds an audit event, now or at a time in ISO 8601."""
    with mock.patch("cadnode.store.audit.datetime", wraps=datetime) as clock, database.write() as session:
        if at:
            clock.now.return_value = datetime.fromisoformat(at)
        audit.record(session, event, outcome, **fields)


def record_viewing_session(database, study, user, at=None, revision=None):
    """Adds the events of a user who opens a study of four images."""
    record(database, "viewed", at=at, study=study.uid, user=user, what="study", revision=revision)
    for number in range(4):
        record(database, "viewed", at=at, study=study.uid, user=user, what="image", instance=f"{study.uid}.{number}")


def get_csrf_token(browser, path):
    return re.search(r'name="csrf_token" value="(\w+)"', browser.get(path).text)[1]


def submit(browser, path, **fields):
    return browser.post(path, data=fields | {"csrf_token": get_csrf_token(browser, path)})
