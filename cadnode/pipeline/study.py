"""Reads the files of a study, and combines their readings."""

from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future
from pathlib import Path

from cadnode.findings.readings import ImageReading, ReconciliationStatus, StudyReading
from cadnode.intake.header import Header, read_header
from cadnode.pipeline.companions import mark_companions
from cadnode.pipeline.copies import ReceivedInstance
from cadnode.pipeline.image import ImageCallback, ReadImage, read_image
from cadnode.pipeline.missing_views import find_missing_views
from cadnode.pipeline.reconciliation import reconcile
from cadnode.reader.protocol import ReaderProtocol
from cadnode.results.revision import Revision

# Of the copies under one UID, a report lists the one that comes first here.
_LISTING_PRECEDENCE = (ReconciliationStatus.CURRENT, ReconciliationStatus.OTHER_PATIENT, ReconciliationStatus.REJECTED)
_PREFETCH_IMAGE_COUNT = 3  # for each thread: enough to keep it busy while the caller writes a study's results


def build_revision(
    copies: Sequence[ReceivedInstance],
    identity_header: Header,
    reader: ReaderProtocol,
    number: int = 1,
    unusable_files: Sequence[str] = (),
) -> Revision:
    """Combines the current images among the reconciled `copies`, and lists the others beside them."""
    listed: dict[str, ReadImage] = {}
    for status in _LISTING_PRECEDENCE:
        for copy in reversed(copies):
            if copy.image.standing is status:
                listed.setdefault(copy.image.sop_instance_uid, (copy.header, copy.image))
    current = [(header, image) for header, image in listed.values() if image.standing is ReconciliationStatus.CURRENT]
    current.sort(key=lambda read: _get_report_sort_key(read[1]))
    images = {uid: image for uid, (_, image) in listed.items()}
    current = mark_companions(current)
    images |= {image.sop_instance_uid: image for _, image in current}

    # The present model's scorers do not apply to an earlier model's findings.
    sorted_images = sorted(images.values(), key=_get_report_sort_key)
    current_model_images = [
        image for image in sorted_images if image.standing is ReconciliationStatus.CURRENT and not image.earlier_model
    ]
    images |= {image.sop_instance_uid: image for image in reader.combine(current_model_images)}

    combined = tuple(images[image.sop_instance_uid] for image in sorted_images)
    missing_views = find_missing_views(current, reader.identity.expected_views)
    reading = StudyReading(
        identity_header.study_instance_uid, combined, reader.identity, tuple(unusable_files), missing_views
    )
    headers = {uid: header for uid, (header, _) in listed.items()}
    return Revision(reading, headers, number, identity_header=identity_header)


def _get_report_sort_key(image: ImageReading) -> tuple[str, bool, str]:
    return image.view or "~", image.laterality != "R", image.sop_instance_uid


def assemble_study(read_images: Iterable[ReadImage], reader: ReaderProtocol) -> Revision:
    """Reconciles and combines `read_images`, the readings of one study's files."""
    reconciliation = reconcile([ReceivedInstance(header, image) for header, image in read_images])
    return build_revision(reconciliation.copies, reconciliation.latest.header, reader)


def read_files(
    reader: ReaderProtocol, files: Iterable[Path | Header], on_image: ImageCallback | None = None
) -> Revision:
    """Reads the files of one study."""
    headers = [file if isinstance(file, Header) else read_header(file) for file in files]
    if len(headers) == 1:  # it gets all the cores
        return assemble_study([(headers[0], read_image(reader, headers[0], on_image))], reader)
    [revision] = read_studies(reader, [headers], on_image)
    return revision


def read_studies(
    reader: ReaderProtocol, studies: Iterable[list[Header]], on_image: ImageCallback | None = None
) -> Generator[Revision, None, None]:
    """Yields a revision for each of `studies`, in order, and reads the next ones while the caller processes it."""

    def read(header: Header) -> ReadImage:
        return header, read_image(reader, header, on_image)

    def finish_oldest() -> Revision:
        return assemble_study([image.result() for image in pending.popleft()], reader)

    pending: deque[list[Future[ReadImage]]] = deque()
    executor = reader.create_thread_pool()
    try:
        for headers in studies:
            pending.append([executor.submit(read, header) for header in headers])
            while sum(map(len, pending)) - len(pending[0]) >= _PREFETCH_IMAGE_COUNT * reader.concurrency:
                yield finish_oldest()
        while pending:
            yield finish_oldest()
    finally:
        executor.shutdown(cancel_futures=True)
