"""Sends studies through real processes while injecting faults in a seeded order, and checks the delivered results."""

import itertools
import random
import socket
import time
from collections import Counter, defaultdict, namedtuple
from contextlib import ExitStack, suppress
from io import BytesIO

import psutil
import pydicom
from pydicom.uid import MammographyCADSRStorage, generate_uid
from pynetdicom import evt
from pynetdicom.pdu import P_DATA_TF

from cadnode.store import audit
from dicom_sr_templates import read_report
from tests.support.corrections import (
    SAFETY,
    copy_with_attributes,
    exclude_rejected,
    get_covered_uids,
    get_instance_uids,
    make_rejection_note,
    make_unique_mammogram,
)
from tests.support.images import make_mammogram, make_small_mammogram, make_small_views, set_pixels
from tests.support.node import FIXED_DELAY, Pacs, RunningNode
from tests.support.peers import wait_until
from tests.support.postgres import format_settings_table

SINGLE_NODE = [["receiver", "worker", "sender"]]
CLUSTER = [["receiver"], ["receiver"], ["worker"], ["worker"], ["worker"], ["sender"]]
ImageIdentity = namedtuple("ImageIdentity", "study patient_id name side")


class FaultInjectionRun:
    """With `postgres`: two receivers, three workers and a sender. Without: one node on SQLite."""

    def __init__(self, directory, seed, postgres=None):
        self._directory = directory
        self._random = random.Random(seed)
        self._postgres = postgres
        self.archives = [Pacs(), Pacs()]
        self.acknowledged = {}  # the latest identity of each SOP Instance UID
        self.faulty_uids = set()
        self.withdrawn = set()  # the images that were rejected, or replaced under a new UID
        self.corrected_studies = set()
        self.injected_counts = Counter()
        top = "[reader]\ntimeout_seconds = 3\n"
        layout = SINGLE_NODE
        if postgres:
            top += format_settings_table(postgres.create_database(), takeover_seconds=9)
            layout = CLUSTER
        destinations = {f"pacs{i}": archive.address | {"timeout_seconds": 2} for i, archive in enumerate(self.archives)}
        self.nodes = [
            RunningNode(directory, destinations, roles=roles, name=f"node{number}", top=top, command=FIXED_DELAY)
            for number, roles in enumerate(layout)
        ]
        self._receivers = self.nodes[:2]
        self._queue_nodes = self.nodes[-4:]
        self.faults = [getattr(self, name) for name in dir(self) if name.startswith("inject_")]
        if not postgres:
            self.faults.remove(self.inject_database_crashes)

    def __enter__(self):
        with ExitStack() as stack:
            for archive in self.archives:
                stack.callback(archive.start().stop)
            for node in self.nodes:
                stack.callback(node.launch().kill)
            for node in self.nodes:
                node.wait_until_ready()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def run(self, studies, faults):
        """Injects each kind of fault once before repeating any, and sends a study during each.

        Every third study is corrected or has images rejected a little later, whatever has become of it by then.
        """
        kinds = [f for _ in range(faults) for f in self._random.sample(self.faults, len(self.faults))]
        plan = dict(zip(self._random.sample(range(studies), faults), kinds, strict=False))
        changes = itertools.cycle([getattr(self, name) for name in dir(self) if name.startswith("change_")])
        recent = []
        for number in range(studies):
            views = make_small_views(generate_uid())
            if fault := plan.get(number):
                self.injected_counts[fault.__name__.removeprefix("inject_")] += 1
                self._send(views[:2], timeout_seconds=0)
                with ExitStack() as cleanup:
                    fault(cleanup, views)
                    self._send(views, timeout_seconds=0)
                    time.sleep(self._random.uniform(0, 1))  # for which the fault lasts
            self._send(views)
            recent.append(views[:4])
            if len(recent) == 3:
                change = next(changes)
                self.injected_counts[change.__name__.removeprefix("change_")] += 1
                self._send(change(self._random.choice(recent)))
                recent.clear()
            if number % 10 == 9:  # so that faults meet every step
                wait_until(lambda: self.nodes[0].get_health().queue["read"] <= 40, 900)
        self.nodes[0].wait_until_idle(900)

    def _send(self, datasets, timeout_seconds=120):
        """Retries until each dataset is acknowledged, as a modality does."""
        deadline = time.monotonic() + timeout_seconds
        while unsent := [
            dataset for dataset in datasets if self.acknowledged.get(dataset.SOPInstanceUID) != _get_identity(dataset)
        ]:
            with self._random.choice(self._receivers).open_association(unsent) as association, suppress(RuntimeError):
                for dataset in unsent[: self._random.randint(1, 8)]:
                    if association.send_c_store(dataset).get("Status") == 0:
                        self.acknowledged[dataset.SOPInstanceUID] = _get_identity(dataset)
            if time.monotonic() > deadline:
                assert not timeout_seconds, "the node acknowledged no image before the timeout"
                return
            if self.acknowledged.get(unsent[0].SOPInstanceUID) != _get_identity(unsent[0]):
                time.sleep(0.5)  # the modality's retry delay

    def change_patient(self, views):
        study = views[0].StudyInstanceUID
        self.corrected_studies.add(study)
        self.withdrawn |= {uid for uid, identity in self.acknowledged.items() if identity.study == study}
        return copy_with_attributes(views, new_uids=True, PatientID="RIGHT")

    def change_name(self, views):
        return copy_with_attributes(views, PatientName="Wed^Nora")

    def change_side(self, views):
        return copy_with_attributes(views[:1], ImageLaterality="L")

    def change_reject_and_repeat(self, views):
        self.withdrawn |= get_instance_uids(views[:1])
        return [make_rejection_note(views[:1]), make_unique_mammogram("R", study=views[0].StudyInstanceUID)]

    def change_reject_all(self, views):
        study = views[0].StudyInstanceUID
        faulty_images = [
            make_small_mammogram(study=study, SOPInstanceUID=uid)
            for uid in self.faulty_uids
            if self.acknowledged[uid].study == study
        ]
        self.withdrawn |= get_instance_uids(views + faulty_images)
        return [make_rejection_note(views + faulty_images, SAFETY)]

    def _override_store_response(self, cleanup, handler):
        archive = self._random.choice(self.archives)
        cleanup.callback(setattr, archive, "respond", archive.respond)
        archive.respond = handler
        time.sleep(1)

    def inject_worker_killed(self, cleanup, views):
        time.sleep(self._random.uniform(0, 0.3))
        with suppress(psutil.Error, IndexError):  # it is dead already
            self._random.choice(self._queue_nodes).get_worker_process().kill()

    def inject_node_killed(self, cleanup, views):
        time.sleep(self._random.uniform(0, 0.3))
        node = self._random.choice(self.nodes)
        node.kill()
        cleanup.callback(node.start)

    def inject_pacs_down(self, cleanup, views):
        archive = self._random.choice(self.archives)
        archive.stop()
        cleanup.callback(archive.start)
        time.sleep(1)

    def inject_pacs_hangs(self, cleanup, views):
        self._override_store_response(cleanup, lambda event: time.sleep(3) or 0)

    def inject_pacs_aborts(self, cleanup, views):
        self._override_store_response(cleanup, lambda event: event.assoc.abort())

    def inject_pacs_is_full(self, cleanup, views):
        self._override_store_response(cleanup, lambda event: 0xA700)

    def inject_association_drops(self, cleanup, views):
        def close_connection(event):
            if isinstance(event.pdu, P_DATA_TF) and len(event.pdu) > 100_000:
                event.assoc.dul.socket.socket.shutdown(socket.SHUT_RDWR)

        large = set_pixels(
            copy_with_attributes(views[-1:])[0], make_mammogram().pixel_array
        )  # of two PDUs; the view itself follows
        with self._random.choice(self._receivers).open_association([large]) as association:
            association.bind(evt.EVT_PDU_SENT, close_connection)
            assert "Status" not in association.send_c_store(large)

    def inject_disk_fills(self, cleanup, views):
        flag_file = self._directory / "var" / "full"
        flag_file.touch()
        cleanup.callback(flag_file.unlink)
        self._random.choice(self._receivers).send(views[-1], expect=0xA700)

    def inject_database_crashes(self, cleanup, views):
        self._postgres.crash()
        cleanup.callback(self._postgres.start)

    def inject_decoder_crashes(self, cleanup, views, kind="crash"):
        views.append(make_unique_mammogram(study=views[0].StudyInstanceUID, ImageComments=kind))
        self.faulty_uids.add(views[-1].SOPInstanceUID)

    def inject_decoder_hangs(self, cleanup, views):
        self.inject_decoder_crashes(cleanup, views, "hang")

    def check(self):
        """Returns the number of revisions."""
        current = defaultdict(dict)
        for uid, identity in self.acknowledged.items():
            if identity.side and uid not in self.withdrawn:
                current[identity.study][uid] = identity
        for archive in self.archives:
            _check_made_once(archive)
            by_study = defaultdict(list)
            for result in archive.stored:
                by_study[result.StudyInstanceUID].append(result)
            for study in {identity.study for identity in self.acknowledged.values()}:
                self._check_study(by_study[study], current[study])

        failures = self.nodes[0].get_health().failure_counts
        uncorrected_uids = [uid for uid in self.faulty_uids if self.acknowledged[uid].study in self.corrected_studies]
        assert failures.pop("reading") == len(self.faulty_uids - self.withdrawn)
        assert failures.pop("identity") == len(uncorrected_uids)
        assert failures.pop("misfiled") <= len(self.corrected_studies)
        assert not any(failures.values()), failures
        with self.nodes[0].open_session() as session:
            assert audit.verify(session) > 2 * len(self.acknowledged)
        assert not [node.log for node in self.nodes if "Phantom" in node.log.read_text()]
        return len(
            {
                dataset.SOPInstanceUID
                for dataset in self.archives[0].stored
                if dataset.SOPClassUID == MammographyCADSRStorage
            }
        )

    def _check_study(self, results, images):
        reports = [dataset for dataset in exclude_rejected(results) if dataset.SOPClassUID == MammographyCADSRStorage]
        if not images:
            assert reports == []
            return
        latest = read_report(reports[-1])
        outcomes = {uid: detection.succeeded for detection in latest.detections for uid in detection.image_uids}
        assert outcomes == {uid: uid not in self.faulty_uids for uid in images}
        assert {entry.sop_instance_uid: entry.laterality.meaning[0] for entry in latest.images} == {
            uid: identity.side for uid, identity in images.items()
        }
        identities = {
            (identity.patient_id, identity.name) for uid, identity in images.items() if uid not in self.faulty_uids
        }
        assert identities == {(reports[-1].PatientID, str(reports[-1].PatientName))}
        for report in reports:
            assert {self.acknowledged[uid].patient_id for uid in get_covered_uids(report)} == {report.PatientID}


def _get_identity(dataset):
    name = str(dataset.get("PatientName", ""))
    return ImageIdentity(dataset.StudyInstanceUID, dataset.PatientID, name, dataset.get("ImageLaterality"))


def _check_made_once(archive):
    contents = {}
    uid_by_series = {}
    for content in archive.offered:
        dataset = pydicom.dcmread(BytesIO(content))
        assert contents.setdefault(dataset.SOPInstanceUID, content) == content, "one UID for two objects"
        series_key = dataset.StudyInstanceUID, dataset.SeriesNumber
        assert uid_by_series.setdefault(series_key, dataset.SOPInstanceUID) == dataset.SOPInstanceUID, "made twice"
