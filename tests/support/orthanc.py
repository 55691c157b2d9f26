"""A real Orthanc in a network of its own, which has loopback alone, and real studies to send through it."""

import csv
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from cadnode.corpus.dataset import load_corpus
from tests.support.peers import (
    build_unshare_prefix,
    get_test_data_path,
    require_executable,
    require_path,
    run,
    wait_until,
)

STUDY = "inbreast_8d0b9620c53c0268_200902"  # of the validation fold; one mass, in both views of one breast
DICOM_PORT, HTTP_PORT = 4242, 8042
DICOMWEB = f"http://127.0.0.1:{HTTP_PORT}/dicom-web"
DICOM = {"ae_title": "PACS", "host": "127.0.0.1", "port": DICOM_PORT}


@contextmanager
def run_isolated(command, errors):
    """Runs a program that listens on every interface. Yields the command prefix that enters its network."""
    start = ["sh", "-c", '"$0" link set lo up && echo && exec "$@"', require_executable("ip"), *map(str, command)]
    with subprocess.Popen([*build_unshare_prefix("--net"), *start], stdout=subprocess.PIPE, stderr=errors) as process:
        try:
            process.stdout.readline()
            yield [require_executable("nsenter"), "-t", str(process.pid), "--user", "--net", "--preserve-credentials"]
        finally:
            process.terminate()


@contextmanager
def run_orthanc(directory, **settings):
    """Yields the command prefix that enters its network, and its storage directory."""
    storage, config, log = directory / "storage", directory / "orthanc.json", directory / "orthanc.log"
    plugin = require_path(Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so"))
    settings |= {"StorageDirectory": str(storage), "IndexDirectory": str(directory / "index"), "Plugins": [str(plugin)]}
    config.write_text(json.dumps(settings | {"DicomAet": "PACS", "DicomPort": DICOM_PORT, "HttpPort": HTTP_PORT}))
    with log.open("w") as errors, run_isolated([require_executable("Orthanc"), config], errors) as inside:
        wait_until(lambda: "Orthanc has started" in log.read_text())
        yield inside, storage


def export_corpus_study(directory, study_id, *options):
    """A study of the corpus as DICOM files, and its labelled masses' boxes by SOP Instance UID."""
    corpus = get_test_data_path("data")
    output_directory = directory / "dicom"
    (single_study := directory / "corpus").mkdir()
    (single_study / "inbreast").symlink_to(corpus / "inbreast")
    images = pd.read_csv(corpus / "images.csv", dtype=str, na_filter=False).query("study_id == @study_id")
    findings = pd.read_csv(corpus / "findings.csv", dtype=str, na_filter=False)
    images.to_csv(single_study / "images.csv", index=False)
    findings[findings.image_id.isin(images.image_id)].to_csv(single_study / "findings.csv", index=False)
    run(sys.executable, get_test_data_path("tools/to_dicom.py"), single_study, output_directory, *options, check=True)
    labels = {image.image_id: image.labels for image in load_corpus(single_study)}
    boxes = {
        row["sop_instance_uid"]: label.box * np.tile([float(row["x_scale"]), float(row["y_scale"])], 2)
        for row in csv.DictReader((output_directory / "index.csv").read_text().splitlines())
        for label in labels[row["image_id"]]
        if label.is_mass
    }
    return sorted(output_directory.rglob("*.dcm")), boxes
