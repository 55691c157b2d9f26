"""Studies that release 0.2.0 stored are found like new ones."""

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import text

from cadnode.store.database import MIGRATIONS, Database
from tests.support.console import make_client

STORED = (
    """INSERT INTO studies (id, uid, state, last_received_at, patient_id, patient_name, accession_number, search_name)
    VALUES (1, '1.2', 'reported', 0, 'Ab-1', 'GARCÍA-LÓPEZ^ANA', 'ACC-1003', ' garcía-lópez ana')""",
    """INSERT INTO instances (id, study_id, sop_instance_uid, sha256, calling_ae_title, association, received_at,
        attempts, status, patient_id, accession_number)
    VALUES (1, 1, '9.1', 'a1', 'UNIT', 'a', 0, 0, 'skipped', 'SECOND', 'ACC-1003')""",
)


@pytest.mark.parametrize("engine", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def test_a_migrated_study_is_found_by_every_identity_that_it_had(engine, request, tmp_path):
    settings = request.getfixturevalue("postgres").create_database() if engine == "postgresql" else None
    database = Database(tmp_path, settings)
    alembic = Config()
    alembic.set_main_option("script_location", str(MIGRATIONS))
    with database.write() as session:
        alembic.attributes["connection"] = session.connection()
        command.upgrade(alembic, "0003")
        for statement in STORED:
            session.execute(text(statement))

    database.migrate()
    browser = make_client(database, tmp_path, "admin")
    for query in ({"patient": "lopez"}, {"patient": "ab1"}, {"accession": "acc-1003"}):
        assert [study["id"] for study in browser.get("/api/studies", params=query).json()] == [1]
    [patient] = browser.get("/api/audit/patients?patient=second").json()
    assert (patient["patient_id"], patient["names"], patient["exams"]) == ("SECOND", [], 1)
    database.engine.dispose()
