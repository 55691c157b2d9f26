"""How many past exams of four 27 MB images a node fetches from Orthanc and reads in an hour."""

from tests.benchmarks.common import make_full_size_study, save_studies, scale_count, time_once
from tests.benchmarks.node.instruments import make_default_node, run_storescu
from tests.support.images import set_attributes
from tests.support.orthanc import DICOM, DICOM_PORT, DICOMWEB, run_orthanc
from tests.support.source import make_source_settings

DAY = "2025-03-04"
SOURCES = {"C-GET": DICOM | {"method": "get"}, "DICOMweb": {"url": DICOMWEB}}


def time_retrieval(directory, inside, source, exams):
    """The time of `cadnode retrieve --wait`, on a new node."""
    directory.mkdir()
    command = ("retrieve", "--source", "archive", "--since", DAY, "--until", DAY, "--wait")
    with make_default_node(directory, {}, prefix=inside, top=make_source_settings(name="archive", **source)) as node:
        taken = time_once(lambda: node.run_command(*command, timeout=600))
        assert len(node.list_events(event="reported", outcome="success")) == exams
    return taken


def run(directory):
    exams = scale_count(8)
    views = [set_attributes(view, StudyDate=DAY.replace("-", "")) for view in make_full_size_study()]
    with run_orthanc(directory, DicomAlwaysAllowFind=True, DicomAlwaysAllowGet=True) as (inside, _):
        run_storescu(DICOM_PORT, save_studies(directory / "exams", views, exams), "PACS", inside)
        for name, source in SOURCES.items():
            taken = time_retrieval(directory / name, inside, source, exams)
            print(f"cadnode retrieve, {exams} exams by {name}: {taken:.1f} s, or {3600 * exams / taken:,.0f} an hour")
