"""Stores studies with synthetic readings as a node would, to test the study page without a model."""

import hashlib
import time
from dataclasses import dataclass, replace
from io import BytesIO

import numpy as np
from pydantic import TypeAdapter
from pydicom import Dataset
from pydicom.uid import generate_uid
from sqlalchemy import select

from cadnode.corpus.dataset import load_corpus
from cadnode.demo.phantom import FIELD_MM, MASS_MM, MASS_RADIUS_MM, VIEWS
from cadnode.feedback.export import export_corpus
from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.readings import ImageReading, ReconciliationStatus, Status, StudyReading
from cadnode.intake.header import read_header
from cadnode.options import PointName
from cadnode.results.findings_json import format_findings_json
from cadnode.results.revision import Revision
from cadnode.store.data_directory import DataDirectory
from cadnode.store.tables.studies import Instance, Report, Study, StudyState
from tests.support.findings import MODEL, make_finding
from tests.support.images import SPACING, make_mammogram


def _make_ellipse(centre_mm, radii_mm, angles):
    points = np.column_stack([np.cos(angles), np.sin(angles)]) * radii_mm + centre_mm
    return tuple(map(tuple, (points / SPACING).round(1).tolist()))


def make_mark(centre_mm=MASS_MM["CC"], radius_mm=MASS_RADIUS_MM, kind=LesionKind.MASS, is_weak=False, **fields):
    """A round finding, placed from the stored image's top-left corner."""
    outline = _make_ellipse(centre_mm, radius_mm, np.linspace(0, 2 * np.pi, 16, endpoint=False))
    if is_weak:
        return replace(
            make_finding(0.3, kind=kind, point=1, marked_from=PointName.SENSITIVE, **fields), outline=outline
        )
    return replace(make_finding(0.9, kind=kind, point=0, marked_from=PointName.DEFAULT, **fields), outline=outline)


def _make_assessment(dataset, findings, **fields):
    towards_nipple = 1 if dataset.ImageLaterality == "L" else -1
    chest_wall = 0 if dataset.ImageLaterality == "L" else FIELD_MM[0]
    outline = _make_ellipse((chest_wall, 120), (towards_nipple * 112, 96), np.linspace(-np.pi / 2, np.pi / 2, 30))
    return Assessment(
        findings=tuple(findings),
        birads=4 if any(finding.shown for finding in findings) else 1,
        malignancy=max((finding.score for finding in findings), default=0.1),
        acquisition=Acquisition.DIGITAL,
        breast_outline=outline,
        axes=((towards_nipple, 0), (0, 1)),
        **{"searched": tuple(LesionKind)} | fields,
    )


@dataclass
class ArchivedImage:
    """An image and its synthetic reading."""

    dataset: Dataset
    findings: tuple = ()
    reason: str | None = None
    is_companion: bool = False
    hidden_tissue: str | None = None
    earlier_model: str | None = None

    def build_reading(self, header):
        names = {"laterality": header.laterality, "view": header.view, "is_companion": self.is_companion}
        if self.reason:
            return ImageReading(header.sop_instance_uid, Status.SKIPPED, self.reason, **names)
        assessment = _make_assessment(self.dataset, self.findings, hidden_tissue=self.hidden_tissue)
        return ImageReading(
            header.sop_instance_uid, Status.READ, assessment=assessment, earlier_model=self.earlier_model, **names
        )


def make_screening_views(mass=True, **attributes):
    """Four views by their labels. The mass is marked in both views of the left breast."""
    study = generate_uid()
    views = {}
    for side, view in VIEWS:
        has_mass = mass and side == "L"
        findings = [make_mark(MASS_MM[view], pair=1)] if has_mass else []
        views[f"{side} {view}"] = ArchivedImage(make_mammogram(side, view, has_mass, study, **attributes), findings)
    return views


class Archive:
    def __init__(self, database, directory):
        self.database = database
        self.data_directory = DataDirectory(directory)
        self.data_directory.prepare()
        self.warnings = []

    def receive(self, session, dataset):
        content = BytesIO()
        dataset.save_as(content, enforce_file_format=True)
        sha256 = hashlib.sha256(content.getvalue()).hexdigest()
        if existing := session.scalar(select(Instance).filter_by(sha256=sha256)):
            return existing
        path = self.data_directory.get_object_path(sha256)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.getvalue())
        study = session.scalar(select(Study).filter_by(uid=dataset.StudyInstanceUID))
        study = study or Study(uid=dataset.StudyInstanceUID)
        study.state = StudyState.COLLECTING
        study.last_received_at = time.time()
        study.patient_id = dataset.PatientID
        study.patient_name = str(dataset.PatientName)
        route = {"calling_ae_title": "UNIT", "association": "1", "received_at": time.time()}
        instance = Instance(sop_instance_uid=dataset.SOPInstanceUID, sha256=sha256, study=study, **route)
        session.add(instance)
        session.flush()
        return instance

    def report(self, views, model=MODEL.checksum):
        """Stores the next revision of a study, and returns the study's id."""
        headers = {}
        images = []
        with self.database.write() as session:
            for view in views.values():
                instance = self.receive(session, view.dataset)
                header = read_header(self.data_directory.get_object_path(instance.sha256))
                reading = view.build_reading(header)
                for copy in instance.study.instances:
                    if copy.sop_instance_uid == instance.sop_instance_uid:
                        copy.reconciliation_status = (
                            ReconciliationStatus.CURRENT if copy is instance else ReconciliationStatus.SUPERSEDED
                        )
                instance.status = reading.status
                instance.view = reading.label
                instance.reading = TypeAdapter(ImageReading).dump_python(reading, mode="json")
                headers[header.sop_instance_uid] = header
                images.append(reading)
            study = instance.study
            reading = StudyReading(study.uid, tuple(images), replace(MODEL, checksum=model))
            revision = Revision(reading, headers, len(study.reports) + 1)
            directory = self.data_directory.get_results_directory(study.uid, revision.number)
            directory.mkdir(parents=True)
            (directory / "findings.json").write_text(format_findings_json(revision))
            session.add(Report(study=study, revision=revision.number, fingerprint="", created_at=time.time()))
            study.state = StudyState.REPORTED
            study.score = reading.score
            return study.id

    def export(self):
        """Exports the feedback, and returns it as a loaded corpus."""
        output_directory = self.data_directory.root / f"export-{generate_uid()}"
        self.warnings = []
        export_corpus(self.database, self.data_directory, output_directory, "test", self.warnings.append)
        return load_corpus(output_directory)
