"""Seeded sequences of sends, refusals, corrections, retries, restarts and pauses, against a model of each PACS."""

import random
from dataclasses import dataclass, field

import pytest

from cadnode.demo.phantom import VIEWS
from cadnode.intake.views import VIEW_BY_CODE, find_standard_code
from cadnode.intake.views import VIEWS as VIEW_CODES
from cadnode.node.worker import write_revision
from cadnode.node.worker.write_revision import RevisionDraft
from cadnode.options import ResultKind
from dicom_sr_templates import codes, read_report
from tests.support.corrections import (
    KEY_IMAGES,
    WORKLIST,
    add_mass,
    copy_with_attributes,
    copy_with_shutter,
    get_instance_uids,
    get_latest_cad_sr,
    list_visible_results,
    make_rejection_note,
    make_unique_mammogram,
)
from tests.support.images import STUDY
from tests.support.in_process_node import InProcessNode
from tests.support.node import Pacs

STEP_COUNT = 14
ALL_SUCCEEDED = (codes.ALL_SUCCEEDED_WITH_FINDINGS, codes.ALL_SUCCEEDED_WITHOUT_FINDINGS)


def get_view(image):
    return image.ImageLaterality, VIEW_BY_CODE[find_standard_code(image.ViewCodeSequence[0], VIEW_CODES)]


@dataclass
class Department:
    """The expected state of one exam. Each step changes it, and returns what the department sends."""

    random: random.Random
    images: list = field(default_factory=list)  # the current ones, as the PACS has them
    with_masses: set = field(default_factory=set)  # their pixels
    identity: dict = field(default_factory=lambda: {"PatientID": "P0", "PatientName": "Name^0", "AccessionNumber": "0"})
    changes: int = 0
    refused: list = field(default_factory=list)  # not sent again yet
    stale: object = None  # a copy from before the last correction of identity
    has_sent_stale: bool = False
    local_node: InProcessNode | None = None

    def add_image(self):
        self.images.append(self._acquire_image())
        return self.images[-1:]

    def add_missing_views(self):
        present = {get_view(image) for image in self.images}
        added = [self._acquire_image(view) for view in VIEWS if view not in present]
        self.images += added
        return added

    def add_shuttered_image(self):
        self.images.append(copy_with_shutter(make_unique_mammogram(*self.random.choice(VIEWS), **self.identity)))
        return self.images[-1:]

    def remove_shutters(self):
        shuttered = [image for image in self.images if image.get("ShutterShape")]
        resent = copy_with_attributes(shuttered, self.random.random() < 0.5, ShutterShape=None)
        self.images = [image for image in self.images if not image.get("ShutterShape")] + resent
        return resent

    def refuse_image(self):
        self.refused.append(self._acquire_image())
        self.local_node.record_refused_object(self.refused[-1])
        return []

    def resend_refused(self):
        resent, self.refused = self.refused, []
        self.images += resent
        return resent

    def retry_stale_image(self):
        """A router's late retry. Were it the only image, it would be a whole correction."""
        is_current = self.stale and any(image.PixelData == self.stale.PixelData for image in self.images)
        if not is_current or len(self.images) < 2:
            return []
        self.has_sent_stale = True
        return [self.stale]

    def correct_patient(self):
        other_ids = sorted({"P0", "P1", "P2"} - {self.identity["PatientID"]})
        return self._correct_all(PatientID=self.random.choice(other_ids))

    def correct_details(self):
        self.changes += 1
        return self._correct_all(**{self.random.choice(["PatientName", "AccessionNumber"]): f"X{self.changes}"})

    def correct_side(self):
        wrong = self.images.pop(self.random.randrange(len(self.images)))
        opposite_side = "R" if wrong.ImageLaterality == "L" else "L"
        self.images += copy_with_attributes([wrong], self.random.random() < 0.5, ImageLaterality=opposite_side)
        return self.images[-1:]

    def reject(self):
        return [make_rejection_note([self.images.pop(self.random.randrange(len(self.images)))])]

    def reject_before_arrival(self):
        image = add_mass(make_unique_mammogram(**self.identity))
        return [make_rejection_note([image]), image]

    def send_again(self):
        return self.images

    def prefetch(self):
        self.changes += 1
        return copy_with_attributes(self.images, InstitutionName=f"Stamp {self.changes}")

    def select_key_images(self):
        return [make_rejection_note(self.images, KEY_IMAGES)]

    def _acquire_image(self, view=None):
        image = make_unique_mammogram(*(view or self.random.choice(VIEWS)), **self.identity)
        if self.random.random() < 0.4:
            self.with_masses.add(add_mass(image).PixelData)
        return image

    def _correct_all(self, **attributes):
        self.local_node.receive(*self.resend_refused())
        self.stale = self.random.choice(self.images)
        self.identity |= attributes
        self.images = copy_with_attributes(self.images, self.random.random() < 0.5, **attributes)
        return self.images


CHANGES = (
    Department.add_image,
    Department.correct_patient,
    Department.correct_details,
    Department.correct_side,
    Department.reject,
    Department.add_missing_views,
    Department.add_shuttered_image,
    Department.remove_shutters,
    Department.refuse_image,
    Department.resend_refused,
)
NO_OP_STEPS = (
    Department.reject_before_arrival,
    Department.send_again,
    Department.prefetch,
    Department.select_key_images,
    Department.retry_stale_image,
    Department.retry_stale_image,
)


def check_pacs_content(pacs, department):
    expected_images = department.images + department.refused
    if not expected_images:
        assert list_visible_results(pacs, STUDY) == []
        return
    report = get_latest_cad_sr(pacs, STUDY)
    assert {result.SeriesNumber // 100 for result in list_visible_results(pacs, STUDY)} == {report.SeriesNumber // 100}
    assert {keyword: report.get(keyword) for keyword in department.identity} == department.identity
    content = read_report(report)
    with_masses = [image for image in department.images if image.PixelData in department.with_masses]
    assert {finding.image_uid for finding in content.findings} == get_instance_uids(with_masses)
    partly_read = get_instance_uids(department.refused) | get_instance_uids(
        image for image in department.images if image.get("ShutterShape")
    )
    failed = {uid for detection in content.detections if not detection.succeeded for uid in detection.image_uids}
    has_all_views = {get_view(image) for image in expected_images} == set(VIEWS)
    assert failed == partly_read if has_all_views else failed >= partly_read
    assert (content.summary in ALL_SUCCEEDED) == (has_all_views and not partly_read)
    sides = {image.sop_instance_uid: image.laterality.meaning[0] for image in content.images}
    assert sides == {image.SOPInstanceUID: image.ImageLaterality for image in expected_images}


def run_jobs_with_pause(local_node, during_pause):
    """Pauses the worker once it has drafted a revision. Another then works on what `during_pause` sends."""
    write_all = RevisionDraft.write_all

    def write_and_pause(*arguments):
        patch.undo()
        write_all(*arguments)
        during_pause()
        local_node.run_pending_jobs()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RevisionDraft, "write_all", write_and_pause)
        local_node.run_pending_jobs()


@pytest.fixture
def second_pacs():
    pacs = Pacs().start()
    yield pacs
    pacs.stop()


@pytest.mark.parametrize(("seed", "database"), list(enumerate(["sqlite", "postgresql"] * 3)), indirect=["database"])
def test_each_destination_holds_one_patients_current_images(database, tmp_path, pacs, second_pacs, monkeypatch, seed):
    monkeypatch.setattr(write_revision, "DEFAULT_OBJECTS", {ResultKind.CAD_SR})  # the others take most of the time
    generator = random.Random(seed)
    destinations = [
        pacs.start().address | {"name": "pacs", "objects": ["cad_sr"]},
        second_pacs.address | {"name": "second", "calling_ae_titles": ["ROOM2"], "objects": ["cad_sr"]},
    ]
    settings = {"destinations": destinations, "reader": {"expected_views": ["CC", "MLO"]}}
    local_node = InProcessNode(database, tmp_path, **settings)
    department = Department(generator, local_node=local_node)
    local_node.send(*department.add_missing_views())
    routed_archives = [pacs]
    steps = []

    def run_random_step():
        steps.append(generator.choice(CHANGES + NO_OP_STEPS) if department.images else Department.add_image)
        local_node.receive(*steps[-1](department))

    for _ in range(STEP_COUNT):
        if generator.random() < 0.3:
            local_node.expire()
        if generator.random() < 0.3:
            local_node.restart(model=generator.choice("012"), **settings)
        stored_counts = {archive: len(archive.stored) for archive in (pacs, second_pacs)}
        steps.clear()
        for _ in range(generator.choice([1, 1, 2, 3])):  # several may come before the node has done anything
            run_random_step()
        if generator.random() < 0.3:
            run_jobs_with_pause(local_node, run_random_step)
        else:
            local_node.run_pending_jobs()
        if set(steps) <= set(NO_OP_STEPS):
            assert {archive: len(archive.stored) for archive in stored_counts} == stored_counts, steps
        if department.images and generator.random() < 0.15:
            local_node.send(*department.images, caller="ROOM2")
            routed_archives = [pacs, second_pacs]

        patient_id = department.identity["PatientID"]
        for archive in routed_archives:
            check_pacs_content(archive, department)
            assert {
                dataset.PatientID for dataset in archive.stored[stored_counts[archive] :] if dataset.Modality != "KO"
            } <= {patient_id}
        assert second_pacs in routed_archives or not second_pacs.stored
        failures = local_node.get_health().failures
        misfiled = {failure.patient_id for failure in failures if failure.stage == "misfiled"}
        last_notes = {dataset.PatientID: dataset for dataset in pacs.stored if dataset.Modality == "KO"}
        assert misfiled <= {result.PatientID for result in pacs.stored} - {patient_id}
        assert misfiled >= {
            former_id
            for former_id, last_note in last_notes.items()
            if former_id != patient_id and last_note.ConceptNameCodeSequence[0].CodeValue == WORKLIST
        }
        other_stages = [failure.stage for failure in failures if failure.stage != "misfiled"]
        assert other_stages.count("transfer") == len(department.refused)
        assert set(other_stages) <= ({"transfer", "identity"} if department.has_sent_stale else {"transfer"})
