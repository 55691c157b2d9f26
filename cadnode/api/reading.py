"""Reads one study for Python, and keeps the model loaded between calls."""

from functools import lru_cache

from cadnode.api.results import StudyResult, Thumbnail, build_study_result
from cadnode.findings.mammogram import Mammogram
from cadnode.intake.header import Header
from cadnode.pipeline.study import read_files
from cadnode.reader.reader import Reader
from cadnode.settings import ReaderSettings


def read_headers(headers: list[Header], settings: ReaderSettings) -> StudyResult:
    """Reads the images of one study with the model that the settings name."""
    thumbnails = {}

    def store_thumbnail(header: Header, mammogram: Mammogram) -> None:
        thumbnails[header] = Thumbnail.from_mammogram(mammogram)

    return build_study_result(read_files(_load_reader(settings), headers, store_thumbnail), thumbnails)


def _load_reader(settings: ReaderSettings) -> Reader:
    """Returns the last call's reader, unless the settings or the bundle's files have changed."""
    files = sorted(settings.bundle.glob("*")) if settings.bundle else []
    statuses = (file.stat() for file in files if file.is_file())
    return _load_cached_reader(settings, tuple((status.st_ino, status.st_ctime_ns) for status in statuses))


@lru_cache(maxsize=1)
def _load_cached_reader(settings: ReaderSettings, file_versions: tuple[tuple[int, int], ...]) -> Reader:
    """`file_versions` serves only as part of the cache key."""
    return Reader.load(settings)
