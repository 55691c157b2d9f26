"""Feedback and results that earlier releases stored."""

import json
import tarfile

import pytest
from alembic import command, config
from sqlalchemy import select, text

from cadnode.feedback.marks import build_mark_views
from cadnode.feedback.review import Consensus, build_review
from cadnode.store.database import MIGRATIONS, Database
from cadnode.store.tables.feedback import Feedback
from cadnode.store.tables.studies import Study
from tests.support.console import make_client
from tests.support.peers import ROOT

MASS = [100.0, 100.0, 180.0, 190.0]
FALSE_MARK = [300.0, 100.0, 340.0, 150.0]
DRAWING = [200.0, 400.0, 260.0, 470.0]
STORED = [
    ("accepted", "1.2.1", "mass", MASS, "rita"),
    ("rejected", "1.2.2", "mass", FALSE_MARK, "ravi"),
    ("added", "0a1b", "distortion", DRAWING, "rita"),
    ("complete", "", None, None, "rita"),
]
INSTANCE = """INSERT INTO instances (id, sop_instance_uid, sha256, calling_ae_title, association, received_at, attempts)
    VALUES (1, '1.2', 'ab', 'UNIT', '1', 0, 0)"""
FEEDBACK = """INSERT INTO feedback (instance_id, verdict, mark, kind, box, user_name, created_at)
    VALUES (1, :verdict, :mark, :kind, :box, :user_name, 0)"""


def list_marks(*boxes):
    shared = {"kind": "mass", "shown": True, "score": 0.9, "outline": []}
    return build_mark_views(
        [shared | {"tracking_uid": f"1.2.{number}", "box": box} for number, box in enumerate(boxes, 1)]
    )


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def test_migrated_verdicts_and_confirmations_stay_valid_until_new_mark_appears(kind, request, tmp_path):
    database = Database(tmp_path, request.getfixturevalue("postgres").create_database() if kind != "sqlite" else None)
    settings = config.Config()
    settings.set_main_option("script_location", str(MIGRATIONS))
    with database.write() as session:
        settings.attributes["connection"] = session.connection()
        command.upgrade(settings, "0003")
        session.execute(text(INSTANCE))
        for verdict, mark, lesion_kind, box, user_name in STORED:
            row = {"verdict": verdict, "mark": mark, "kind": lesion_kind, "user_name": user_name}
            session.execute(text(FEEDBACK), row | {"box": box and json.dumps(box)})

    database.migrate()
    with database.read() as session:
        rows = session.scalars(select(Feedback).order_by(Feedback.id)).all()
    database.engine.dispose()

    assert [(row.verdict, row.mark, row.kind, row.box, row.user_name) for row in rows] == STORED
    review = build_review(list_marks(MASS, FALSE_MARK), rows)
    assert [list(label.box) for label in review.list_regions(Consensus.LABEL)] == [MASS, DRAWING]
    assert review.confirmed_by == ["rita"]
    assert build_review(list_marks(MASS, FALSE_MARK, [10, 600, 60, 650]), rows).lapsed_for == ["rita"]


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_each_stored_study_opens_with_its_marks(release, tmp_path):
    with tarfile.open(ROOT / "tests" / "stored" / f"data-{release}.tar.xz") as archive:
        archive.extractall(tmp_path)
    database = Database(tmp_path / "var")
    database.migrate()
    with database.read() as session:
        studies = session.scalars(select(Study)).all()
    api = make_client(database, tmp_path / "var", "viewer", "newcomer")
    marks_shown = 0
    for study in studies:
        assert api.get(f"/studies/{study.id}").status_code == 200
        shown = api.get(f"/api/studies/{study.id}").json()
        assert shown["images"]
        assert all(image["picture"] or image["reason"] for image in shown["images"])
        marks_shown += sum(mark["is_required"] for image in shown["images"] for mark in image["marks"])
    database.engine.dispose()
    stored = [file.read_text() for file in tmp_path.glob("var/results/*/*/findings.json")]
    assert marks_shown == sum(content.count('"shown": true') for content in stored) > 0
