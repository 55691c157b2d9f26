"""The files in the data directory. A write that has returned survives a power cut."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cadnode.paths import get_directory_name

_TEMPORARY_FILE_TTL_SECONDS = 3600


class DataDirectory:
    """Builds the paths of the node's files, and writes them durably."""

    def __init__(self, data_dir: Path) -> None:
        self.root = data_dir
        self._incoming = data_dir / "incoming"
        self.refusals = data_dir / "refusals"  # refused objects that the database does not list yet
        self.transfers = data_dir / "transfers"  # a marker for each object in transfer

    def prepare(self) -> None:
        """Creates the directory for temporary files, and deletes the expired ones."""
        _create_directory(self._incoming)
        for path in self._incoming.iterdir():
            with suppress(FileNotFoundError):  # another process has finished it
                if path.stat().st_mtime > time.time() - _TEMPORARY_FILE_TTL_SECONDS:
                    continue
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()

    def get_free_gb(self) -> float:
        """Returns the free disk space in GB."""
        return shutil.disk_usage(self.root).free / 1e9

    def get_object_path(self, sha256: str) -> Path:
        """Returns the path of a received object."""
        return self._build_path("spool", sha256, "dcm")

    def get_header_path(self, sha256: str) -> Path:
        """Returns the path of the header that is retained when an object's pixels are deleted."""
        return self._build_path("headers", sha256, "dcm")

    def get_preview_path(self, sha256: str) -> Path:
        """Returns the path of an image's JPEG preview."""
        return self._build_path("previews", sha256, "jpg")

    def get_object_or_header_path(self, sha256: str) -> Path:
        """Returns the path of the object with `sha256` if it exists, or else that of its header."""
        object_path = self.get_object_path(sha256)
        return object_path if object_path.exists() else self.get_header_path(sha256)

    def get_results_directory(self, study_uid: str, revision: int) -> Path:
        """Returns the directory of one revision of a study's report."""
        return self.root / "results" / get_directory_name(study_uid) / f"revision-{revision}"

    def create_temporary_file(self) -> tuple[BinaryIO, Path]:
        """Returns an open temporary file and its path. The caller must commit or unlink it."""
        descriptor, name = tempfile.mkstemp(dir=self._incoming)
        return os.fdopen(descriptor, "wb"), Path(name)

    def commit_file(self, temporary_path: Path, path: Path) -> None:
        """Moves a finished file or directory to `path`, and syncs both.

        Raises OSError if a directory there has files.
        """
        _sync(temporary_path)
        _create_directory(path.parent)
        temporary_path.replace(path)
        _sync(path.parent)

    def add_file(self, temporary_path: Path, path: Path) -> None:
        """Gives a finished file the name `path`. Raises FileExistsError rather than replace a file."""
        _create_directory(path.parent)
        try:
            os.link(temporary_path, path)
        except OSError:
            if path.exists():
                raise
            temporary_path.replace(path)  # the file system has no hard links
        _sync(path.parent)

    @contextmanager
    def empty_on_success(self, directory: Path) -> Iterator[None]:
        """Empties `directory` after the block, unless the block raises.

        It acts on the inode that had that path before the block, and never on a directory that was moved there since.
        """
        try:
            descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            descriptor = None
        if descriptor is None:
            yield
            return
        try:
            yield
            for name in os.listdir(descriptor):  # noqa: PTH208
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=descriptor)
        finally:
            os.close(descriptor)

    def write(self, path: Path, content: bytes) -> None:
        """Writes `content` to `path` atomically."""
        file, temporary_path = self.create_temporary_file()
        try:
            with file:
                file.write(content)
            self.commit_file(temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)

    @contextmanager
    def create_temporary_directory(self) -> Iterator[Path]:
        """Yields a temporary directory, which is removed afterwards unless it was committed."""
        directory = Path(tempfile.mkdtemp(dir=self._incoming))
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    def _build_path(self, directory: str, sha256: str, suffix: str) -> Path:
        return self.root / directory / sha256[:2] / f"{sha256}.{suffix}"


def _create_directory(directory: Path) -> None:
    if not directory.is_dir():
        _create_directory(directory.parent)
        directory.mkdir(mode=0o700, exist_ok=True)
        _sync(directory.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
