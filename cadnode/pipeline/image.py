"""Reads one DICOM object, or records why it is not read."""

import logging
from collections.abc import Callable

from cadnode.errors import CorruptFileError, UnsupportedImageError, format_exception_location
from cadnode.findings.mammogram import Mammogram
from cadnode.findings.readings import ImageReading, Status
from cadnode.intake.eligibility import is_mammogram, is_synthetic
from cadnode.intake.header import Header
from cadnode.intake.io_errors import describe_io_error
from cadnode.intake.load import load_mammogram
from cadnode.reader.protocol import ReaderProtocol

logger = logging.getLogger(__name__)

ReadImage = tuple[Header, ImageReading]
# Called with each image that was read, in the thread that read it, so that the caller need not decode it again.
ImageCallback = Callable[[Header, Mammogram], None]


def read_image(reader: ReaderProtocol, header: Header, on_image: ImageCallback | None = None) -> ImageReading:
    """Reads the object of `header`. Never raises: any exception becomes the reading's `status` and `reason`."""
    try:
        image, mammogram = try_read_image(reader, header)
        if mammogram and on_image:
            on_image(header, mammogram)
        return image
    except Exception as error:
        logger.error("Reading an image raised %s", format_exception_location(error))
        if isinstance(error, OSError) and error.strerror:
            return build_unread_reading(header, Status.FAILED, describe_io_error(error))
        return build_unread_reading(
            header, Status.FAILED, f"The reader failed with {type(error).__name__}. Send it again."
        )


def try_read_image(reader: ReaderProtocol, header: Header) -> tuple[ImageReading, Mammogram | None]:
    """Returns the reading, and the Mammogram if it was read. Propagates every error but UnreadableImageError."""
    try:
        mammogram = load_mammogram(header, reader.identity.synthetic_2d)
        assessment = reader.assess(mammogram)
    except UnsupportedImageError as reason:
        return build_unread_reading(header, Status.SKIPPED, str(reason)), None
    except CorruptFileError as reason:
        return build_unread_reading(header, Status.FAILED, str(reason)), None
    image = ImageReading(
        header.sop_instance_uid,
        Status.READ,
        assessment=assessment,
        laterality=header.laterality,
        view=header.view,
        is_synthetic=is_synthetic(header),
        pixel_digest=mammogram.pixel_digest,
    )
    return image, mammogram


def build_unread_reading(header: Header, status: Status, reason: str) -> ImageReading:
    """Returns the outcome for an object that has no assessment."""
    return ImageReading(
        header.sop_instance_uid,
        status,
        reason,
        laterality=header.laterality,
        view=header.view,
        is_image=header.is_image,
        is_mammogram=is_mammogram(header),
    )
