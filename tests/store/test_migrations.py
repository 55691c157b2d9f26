"""Data migrations and backfills, on the databases that earlier releases stored."""

import tarfile

import pytest
from sqlalchemy import select, text

from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.migrations.backfill_0007 import backfill_image_scores
from cadnode.store.retrievals import list_missing_items
from cadnode.store.tables.deliveries import Delivery, DeliveryErrorCode
from cadnode.store.tables.failures import FailureStage
from cadnode.store.tables.retrieval import Retrieval
from cadnode.store.tables.studies import Study
from tests.support.peers import ROOT

DELIVERY_MESSAGES = {
    27: "The destination took it, but says that it does not have it.",
    28: "The destination does not accept this SOP class. Take it out of its objects.",
    29: "No answer from 127.0.0.1:29000.",
}
INSERT_RETRIEVAL = """INSERT INTO retrievals (id, source, user_name, requested_at, ended_at, is_cancelled,
    failures_in_a_row) VALUES (1, 'pacs', 'admin', 0, 1, FALSE, 0)"""
INSERT_SEARCHES = """INSERT INTO retrieval_searches (retrieval_id, term, tries, is_done, problem)
    VALUES (1, 'A1', 0, TRUE, 'Not found.'), (1, 'A2', 4, TRUE, 'It timed out.'), (1, 'A3', 0, TRUE, NULL)"""


@pytest.fixture
def stored_database(request, tmp_path):
    """The unmigrated database of the release `request.param`."""
    with tarfile.open(ROOT / "tests" / "stored" / f"data-{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    database = Database(tmp_path / "var")
    yield database
    database.engine.dispose()


@pytest.mark.parametrize("stored_database", ["0.3.0"], indirect=True)
def test_stored_error_messages_become_codes(stored_database):
    with stored_database.write() as session:
        updates = [{"id": delivery_id, "message": message} for delivery_id, message in DELIVERY_MESSAGES.items()]
        session.execute(text("UPDATE deliveries SET problem = :message WHERE id = :id"), updates)
        session.execute(text(INSERT_RETRIEVAL))
        session.execute(text(INSERT_SEARCHES))

    stored_database.migrate()

    with stored_database.read() as session:
        codes = session.execute(select(Delivery.id, Delivery.error_code).where(Delivery.error_code.is_not(None)))
        assert dict(codes.all()) == {27: DeliveryErrorCode.LOST, 28: DeliveryErrorCode.SOP_CLASS_REFUSED}
        assert list_missing_items(session, session.get_one(Retrieval, 1)) == [
            ("A1", "Not found.", False),
            ("A2", "It timed out.", True),
        ]


def test_delivery_error_code_does_not_outlive_its_failure():
    delivery = Delivery()
    delivery.set_failure(FailureStage.DELIVERY, "Lost.", DeliveryErrorCode.LOST)
    delivery.set_failure(FailureStage.DELIVERY, "No answer.")
    assert delivery.error_code is None
    delivery.set_failure(FailureStage.DELIVERY, "Lost.", DeliveryErrorCode.LOST)
    delivery.cancel()
    assert delivery.error_code is None


@pytest.mark.parametrize("stored_database", ["0.2.0"], indirect=True)
def test_backfill_marks_partly_searched_study_as_incomplete(stored_database, tmp_path):
    counters = select(Study.partly_searched, Study.is_fully_read).filter_by(uid="2.1")
    stored_database.migrate()
    with stored_database.read() as session:
        assert session.execute(counters).one() == (None, True)

    while backfill_image_scores(stored_database, DataDirectory(tmp_path / "var")):
        pass

    with stored_database.read() as session:
        assert session.execute(counters).one() == (2, False)
