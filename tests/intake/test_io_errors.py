"""An I/O error is never reported as a corrupt or missing file."""

import errno
import io
import os

import pytest

from cadnode.errors import CorruptFileError
from cadnode.intake.decoding import read_stored_pixels
from cadnode.intake.header import read_header, read_header_bytes
from cadnode.intake.inventory import scan_input_paths
from cadnode.pipeline.image import read_image
from tests.support.fixed_delay import FixedDelayReader
from tests.support.images import make_small_mammogram, save


def inject_read_error(monkeypatch, read_index):
    """Makes one short read of a header fail with EIO, and returns a list that gains an item when it does."""
    failures = []
    reads = []

    class FailingFile(io.FileIO):
        def readinto(self, buffer):
            reads.append(None)
            if len(reads) == read_index + 1:
                failures.append(read_index)
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return super().readinto(buffer[:64])

    monkeypatch.setattr("cadnode.intake.header.FileIO", FailingFile)
    return failures


@pytest.mark.parametrize("read", [read_header, read_header_bytes])
def test_an_io_error_anywhere_in_a_header_is_raised(tmp_path, monkeypatch, read):
    dataset = make_small_mammogram()
    dataset["ViewCodeSequence"].is_undefined_length = True  # pydicom then parses it at once, and wraps its errors
    [path] = save(tmp_path, dataset)
    for read_index in range(1000):
        failures = inject_read_error(monkeypatch, read_index)
        try:
            read(path)
        except OSError as error:
            assert error.errno == errno.EIO
        else:
            assert failures == []
            break
    assert read_index > 10


def test_io_error_in_pixel_data_is_not_reported_as_corruption(tmp_path):
    [path] = save(tmp_path, make_small_mammogram())
    header = read_header(path)
    path.unlink()
    with pytest.raises(CorruptFileError, match="No such file"):
        read_stored_pixels(path)
    path.mkdir()
    with pytest.raises(IsADirectoryError):
        read_stored_pixels(path)
    reading = read_image(FixedDelayReader(), header)
    assert (reading.status, reading.reason) == ("failed", "It cannot be opened: Is a directory.")


def test_an_inventory_lists_a_file_with_an_io_error(tmp_path, monkeypatch):
    [path] = save(tmp_path, make_small_mammogram())
    inject_read_error(monkeypatch, 8)
    assert scan_input_paths([path]).unusable == {path: "It cannot be opened: Input/output error."}
