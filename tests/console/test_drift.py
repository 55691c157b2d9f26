"""The drift chart's figures, on both databases."""

import time
import uuid

from cadnode.store.tables.studies import Instance
from tests.support.console import add_study, make_client


def add_images(database, station, days_ago, marks, **study_columns):
    study = add_study(database, **study_columns)
    with database.write() as session:
        for _ in range(60):
            image = Instance(
                study_id=study.id,
                sop_instance_uid="9",
                sha256=uuid.uuid4().hex,
                calling_ae_title="UNIT",
                association="a",
                received_at=time.time() - days_ago * 86400,
                station=station,
                marks=marks,
                score=0.5,
            )
            session.add(image)


def test_new_station_or_increased_mark_rate_gets_drift_notice(database, tmp_path):
    add_images(database, "steady", days_ago=20, marks=1)
    add_images(database, "steady", days_ago=1, marks=1)
    add_images(database, "steady", days_ago=1, marks=None)  # copies that no report read
    add_images(database, "steady", days_ago=1, marks=5, is_retrieved=True)
    add_images(database, "upgraded", days_ago=20, marks=1)
    add_images(database, "upgraded", days_ago=1, marks=3)
    add_images(database, "new", days_ago=1, marks=0)
    add_images(database, "retired", days_ago=30, marks=0)
    admin = make_client(database, tmp_path, "admin")

    stations = {station["name"]: station for station in admin.get("/api/drift").json()}
    assert {name: station["notice"] for name, station in stations.items()} == {
        "steady": None,
        "upgraded": "Changed: 3.00 marks per image, from 1.00",
        "new": "New this week",
        "retired": None,
    }
    assert [(week["images"], week["marks_per_image"]) for week in stations["steady"]["weeks"]] == [(60, 1), (60, 1)]
    page = admin.get("/system").text
    [week] = stations["retired"]["weeks"]
    assert f"From {week['first_day']} to {week['last_day']}" in page
    assert page.count("In the last 7 days") == 3
    assert page.count("<circle") == 12
