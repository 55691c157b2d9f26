"""The data directories of earlier releases, which hold phantoms alone."""

import json
import tarfile
from pathlib import Path

import pydicom
import pytest
from alembic import command, config
from sqlalchemy import MetaData, func, insert, select

from cadnode.feedback.study_view import build_study_view
from cadnode.store import audit, jobs
from cadnode.store.database import MIGRATIONS, Database
from cadnode.store.tables.accounts import User
from cadnode.store.tables.feedback import Feedback
from cadnode.store.tables.studies import Instance, Study
from tests.support.corrections import (
    KEY_IMAGES,
    WORKLIST,
    copy_with_attributes,
    get_covered_uids,
    get_instance_uids,
    get_latest_cad_sr,
    get_marked_uids,
    list_note_titles,
    list_visible_results,
    make_rejection_note,
    make_unique_mammogram,
)
from tests.support.hl7 import read_message
from tests.support.in_process_node import InProcessNode
from tests.support.node import CADNODE, FIXED_DELAY, RunningNode
from tests.support.peers import run, wait_until
from tests.support.postgres import format_settings_table

pytestmark = pytest.mark.slow
DROPPED = {"attempts", "refusals", "search_name"}  # the queue counts tries now, and identities have a table
WAITING_IN_0_2 = {"read": 1, "report": 1, "deliver": 1}
WAITING_IN_0_3 = {"read": 2, "deliver": 1}


def unpack(release, directory):
    with tarfile.open(Path(__file__).parents[1] / "stored" / f"data-{release}.tar.xz") as archive:
        archive.extractall(directory, filter="data")


def read_stored_rows(database):
    """Returns each table's rows in the order of their keys, whatever the schema."""
    tables = MetaData()
    with database.read() as session:
        tables.reflect(session.connection())
        rows = {
            table.name: [dict(row) for row in session.execute(select(table).order_by(*table.primary_key)).mappings()]
            for table in tables.sorted_tables
        }
    database.engine.dispose()
    return rows


def move_to_postgresql(data_dir, postgres):
    """Moves a stored database to PostgreSQL under its old schema, and returns the settings for that."""
    source = Database(data_dir)
    rows = read_stored_rows(source)
    source.path.unlink()
    [schema] = rows.pop("alembic_version")
    settings = postgres.create_database()
    target = Database(data_dir, settings)
    migrations = config.Config()
    migrations.set_main_option("script_location", str(MIGRATIONS))
    tables = MetaData()
    with target.write() as session:
        migrations.attributes["connection"] = session.connection()
        command.upgrade(migrations, schema["version_num"])
        tables.reflect(session.connection())
        for table in tables.sorted_tables:
            for row in rows.get(table.name, ()):
                session.execute(insert(table).values({name: value for name, value in row.items() if value is not None}))
            if (key := table.autoincrement_column) is not None:
                session.execute(select(func.setval(func.pg_get_serial_sequence(table.name, key.name), func.max(key))))
    target.engine.dispose()
    return settings


@pytest.mark.parametrize(
    ("release", "is_on_postgresql", "waiting"),
    [
        ("0.1.0", False, {"deliver": 1}),
        ("0.2.0", False, WAITING_IN_0_2),
        ("0.2.0", True, WAITING_IN_0_2),
        ("0.3.0", False, WAITING_IN_0_3),
        ("0.3.0", True, WAITING_IN_0_3),
    ],
)
def test_a_migration_keeps_every_row_and_value_and_all_waiting_work(
    tmp_path, request, release, is_on_postgresql, waiting
):
    unpack(release, tmp_path)
    data_dir = tmp_path / "var"
    settings = move_to_postgresql(data_dir, request.getfixturevalue("postgres")) if is_on_postgresql else None
    database = Database(data_dir, settings)
    before = read_stored_rows(database)
    database.migrate()
    with database.read() as session:
        assert audit.verify(session) == len(before["audit_events"])
        assert {task: count for task, count in jobs.count_waiting(session).items() if count} == waiting
    after = read_stored_rows(database)
    for name in before.keys() - {"alembic_version", "outbox", "variables"}:
        for old, new in zip(before[name], after[name], strict=True):
            retained = {column: value for column, value in old.items() if column not in DROPPED and value is not None}
            assert {column: new[column] for column in retained} == retained


def read_stored_images(node, study):
    images = [pydicom.dcmread(path) for path in node.data.glob("spool/*/*")]
    return sorted(
        (dataset for dataset in images if dataset.StudyInstanceUID == study), key=lambda dataset: dataset.SOPInstanceUID
    )


def test_the_data_directory_of_release_0_1_resumes_and_can_be_reprocessed(tmp_path, pacs):
    """It holds a study whose results are pending, and one that awaits its report."""
    unpack("0.1.0", tmp_path)
    node = RunningNode(tmp_path, {"pacs": pacs.start().port}, command=FIXED_DELAY)
    pending_report = pydicom.dcmread(next(tmp_path.glob("var/results/1.1/*/cad_sr.dcm")))
    assert "cadnode migrate" in run(*CADNODE, "audit", "--config", node.config).stderr
    with node:
        wait_until(lambda: pacs.list_reports("1.1") and pacs.list_reports("1.2"))
        assert pacs.list_objects("1.1")[0].SOPInstanceUID == pending_report.SOPInstanceUID
        with node.open_session() as session:
            listed = session.execute(select(Study.uid, Study.patient_id, Study.marks).order_by(Study.id)).all()
        assert listed == [("1.1", "PHANTOM", 1), ("1.2", "PHANTOM", 0)]
        assert ",received," in node.run_command("audit", "--patient", "drawn", "--format", "csv")
        for _ in range(2):
            node.run_command("reprocess", "--since", "2000-01-01")
            node.wait_until_idle()
        assert [len(pacs.list_reports(study)) for study in ("1.1", "1.2")] == [2, 1]
        assert "intact" in node.run_command("audit", "verify")


@pytest.mark.parametrize("is_on_postgresql", [False, True])
def test_the_data_directory_of_release_0_2_resumes_under_another_model(tmp_path, pacs, request, is_on_postgresql):
    """Its studies: 2.1 is delivered and deleted, 2.6 delivered and kept, and 2.5 too old.

    2.2 has feedback and waits for delivery, 2.3 waits for its report, and 2.4 waits to be read.
    """
    unpack("0.2.0", tmp_path)
    reported = json.loads((tmp_path / "var/results/2.1/revision-1/findings.json").read_text())
    top = (
        format_settings_table(move_to_postgresql(tmp_path / "var", request.getfixturevalue("postgres")))
        if is_on_postgresql
        else ""
    )
    with RunningNode(tmp_path, {"pacs": pacs.start().port}, quiet_seconds=0.5, top=top, command=FIXED_DELAY) as node:
        node.wait_until_idle()
        assert sorted({result.StudyInstanceUID for result in pacs.stored}) == ["2.2", "2.3", "2.4"]
        assert node.get_health().failures == []
        assert [left_out.study_instance_uid for left_out in node.get_health().left_out] == ["2.5"]
        with node.open_session() as session:
            assert session.scalars(select(User.name)).all() == ["viewer"]
            assert session.scalars(select(Feedback.verdict)).all() == ["accepted"]
            assert session.get_one(Instance, 1).score == reported["images"][0]["malignancy"]

        retained = read_stored_images(node, "2.6")
        deleted = copy_with_attributes(retained, StudyInstanceUID="2.1")
        node.send(
            make_rejection_note(deleted, KEY_IMAGES),
            *copy_with_attributes(retained, InstitutionName="Stamped by the PACS"),
        )
        node.wait_until_idle()
        assert not pacs.list_objects("2.1")
        assert not pacs.list_objects("2.6")

        late = make_unique_mammogram("R", study="2.1")
        node.send(late, *copy_with_attributes(retained, PatientID="RIGHT"))
        node.wait_until_idle()
        assert get_covered_uids(get_latest_cad_sr(pacs, "2.1")) == {"2.1.1", "2.1.2"} | get_instance_uids([late])
        assert get_marked_uids(get_latest_cad_sr(pacs, "2.1")) == {"2.1.1", "2.1.2"}
        revised = json.loads((tmp_path / "var/results/2.1/revision-2/findings.json").read_text())
        assert (revised["max_image_score"], revised["birads"]["L"]) == (reported["score"], reported["birads"]["L"])
        assert {result.PatientID for result in list_visible_results(pacs, "2.6")} == {"RIGHT"}
        assert ("PHANTOM", WORKLIST) in list_note_titles(pacs)
        assert [failure.stage for failure in node.get_health().failures] == ["misfiled"]
        assert "intact" in node.run_command("audit", "verify")


@pytest.mark.parametrize("is_on_postgresql", [False, True])
def test_data_directory_of_release_0_3_resumes_under_another_model(tmp_path, pacs, ris, request, is_on_postgresql):
    """Each study has the two left views, which that release called complete. Its destinations are pacs and ris.

    3.1 is delivered and deleted, 3.2 has a corrected Patient ID, and 3.3 has a rejected image.
    3.4 waits for the PACS, and 3.5 waits to be read.
    """
    unpack("0.3.0", tmp_path)
    data_dir = tmp_path / "var"
    database = Database(
        data_dir, move_to_postgresql(data_dir, request.getfixturevalue("postgres")) if is_on_postgresql else None
    )
    database.migrate()
    destinations = [pacs.start().address | {"name": "pacs"}, ris.address | {"name": "ris"}]
    local_node = InProcessNode(database, data_dir, destinations=destinations, reader={"expected_views": ["CC", "MLO"]})
    images = [pydicom.dcmread(path) for path in data_dir.glob("spool/*/*")]
    current = {(dataset.SOPInstanceUID, dataset.PatientID): dataset for dataset in images}
    local_node.send(
        *copy_with_attributes([current["3.2.1", "RIGHT"], current["3.3.1", "PHANTOM"]], InstitutionName="Stamped")
    )
    local_node.send(
        make_rejection_note(copy_with_attributes([current["3.3.1", "PHANTOM"]], StudyInstanceUID="3.1"), KEY_IMAGES)
    )
    assert {result.StudyInstanceUID for result in pacs.stored} == {"3.4", "3.5"}
    assert [(failure.stage, failure.study_instance_uid) for failure in local_node.get_health().failures] == [
        ("misfiled", "3.2")
    ]
    with database.read() as session:
        view = build_study_view(session, local_node.data_directory, session.get_one(Study, 1))
    assert (view.summary, [len(image.marks) > 0 for image in view.images]) == (
        "2 of 2 images read, with 1 finding (2 marks).",
        [True, True],
    )

    local_node.send(current["3.2.1", "PHANTOM"])  # stale, by a correction from before the upgrade
    assert pacs.list_objects("3.2") == []
    local_node.send(*copy_with_attributes([current["3.3.1", "PHANTOM"]], PatientID="RIGHT"))
    withdrawn = {item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for item in pacs.stored[-1].ContentSequence}
    second_revision = [pydicom.dcmread(path) for path in data_dir.glob("results/3.3/revision-2/*.dcm")]
    assert withdrawn == get_instance_uids(dataset for dataset in second_revision if dataset.Modality != "KO")
    assert read_message(ris.received[-2])["OBX.F11"] == "W"
    database.engine.dispose()
