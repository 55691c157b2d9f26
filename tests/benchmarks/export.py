"""The processor time and memory of `cadnode export-results`, for nodes that hold many copies of one exam."""

import hashlib
import subprocess
import time

import psutil
from sqlalchemy import insert, update

from cadnode.pipeline.study import read_files
from cadnode.reader.reader import Reader
from cadnode.results.stored_result import dump_result
from cadnode.settings import ReaderSettings
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.tables.studies import Instance, Report, Study, StudyState
from tests.benchmarks.common import load_source_study, save_studies, scale_count
from tests.support.node import CADNODE

SIZES = (1000, 10_000)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def fill(data_directory, exams, files, result):
    studies = []
    reports = []
    instances = []
    for number in range(1, exams + 1):
        uid = f"1.{number}"
        studies.append({"id": number, "uid": uid, "state": StudyState.REPORTED, "last_received_at": 0})
        reports.append({"study_id": number, "revision": 1, "fingerprint": "", "created_at": 0})
        for image_uid, file in files.items():
            sha256 = hashlib.sha256(f"{uid} {image_uid}".encode()).hexdigest()
            link(data_directory.get_object_path(sha256), file)
            arrival = {"calling_ae_title": "UNIT", "association": "", "received_at": 0}
            instances.append({"study_id": number, "sop_instance_uid": image_uid, "sha256": sha256, **arrival})
    database = Database(data_directory.root)
    database.migrate()
    with database.write() as session:
        for table, rows in ((Study, studies), (Report, reports), (Instance, instances)):
            session.execute(insert(table), rows)
        session.execute(update(Report).values(result=result))


def run(directory):
    revision = read_files(
        Reader.load(ReaderSettings(device="cpu")), save_studies(directory / "images", load_source_study())
    )
    files = {uid: header.path for uid, header in revision.headers.items()}
    for exams in map(scale_count, SIZES):
        node = directory / str(exams)
        fill(DataDirectory(node / "var"), exams, files, dump_result(revision.reading))
        process = psutil.Popen([*CADNODE, "export-results", "--out", "tables"], cwd=node, stdout=subprocess.DEVNULL)
        peak = 0
        while process.status() != psutil.STATUS_ZOMBIE:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.1)
        times = process.cpu_times()
        assert process.wait() == 0
        megabytes = sum(file.stat().st_size for file in (node / "tables").iterdir()) / 1e6
        print(
            f"cadnode export-results, {exams:,} exams: {times.user + times.system:.0f} s of one core, "
            f"{peak / 1e6:.0f} MB of memory, {megabytes:.0f} MB of tables"
        )
