"""The responses of a real Orthanc to a duplicate, and when its storage is full."""

import json
import sys

import numpy as np
import pytest

from tests.support.images import make_small_mammogram, save, set_pixels
from tests.support.orthanc import DICOM, DICOMWEB, run_orthanc
from tests.support.peers import run

pytestmark = pytest.mark.slow
SEND = f"""
import json, sys
from pathlib import Path
from cadnode.node.sender import c_store, stow_rs
from cadnode.settings import Destination

files = [Path(argument) for argument in sys.argv[1:]]
posted = list(stow_rs.post_files(Destination(name="web", url={DICOMWEB!r}), files))
stored = list(c_store.store_files("CADNODE", Destination(name="pacs", **{DICOM!r}), files))
print(json.dumps([[result.error_code for result in results] for results in (posted, stored)]))
"""


def test_duplicate_is_stored_and_full_storage_is_temporary(tmp_path):
    large_image = set_pixels(make_small_mammogram(), np.ones((1100, 1000), np.uint16))
    [small], [large] = save(tmp_path / "small", make_small_mammogram()), save(tmp_path / "large", large_image)
    (tmp_path / "send.py").write_text(SEND)
    with run_orthanc(tmp_path, MaximumStorageSize=1) as (inside, _):
        output = run(*inside, sys.executable, tmp_path / "send.py", small, small, large, check=True).stdout
    assert json.loads(output) == [[None, None, "deferred"], [None, None, "outage"]]
