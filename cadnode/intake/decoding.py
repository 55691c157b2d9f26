"""Decodes Pixel Data to an array of stored values."""

import copy
import hashlib
from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset, dcmread, uid
from pydicom.encaps import get_frame
from pydicom.pixels import pixel_array
from pydicom.pixels.decoders.base import Decoder

from cadnode.errors import CorruptFileError, UnsupportedImageError
from cadnode.intake import imagecodecs_plugin
from cadnode.intake.io_errors import raise_if_io_error
from cadnode.intake.limits import MAX_FILE_BYTES, parse_frame_shape
from cadnode.intake.vr_repair import repair_vrs

_PYDICOM_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
)
TRANSFER_SYNTAXES = (*_PYDICOM_SYNTAXES, *imagecodecs_plugin.CODECS)  # in order of preference: lossless first
_SYNTAX_BY_ENCODING: dict[object, uid.UID] = {  # by implicit VR and little-endian
    (True, True): uid.ImplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
_END_OF_IMAGE = b"\xff\xd9"
_FRAME_PADDING = b"\x00\xff"
_WRONG_SIZE_REASON = "Its pixel data does not have the size that its header states. Send it again."


def read_stored_pixels(source: Path | Dataset) -> np.ndarray:
    """Decodes the single frame of `source` to stored values. Raises UnreadableImageError or OSError."""
    try:
        return _decode(_ensure_transfer_syntax(source if isinstance(source, Dataset) else _read_dataset(source)))
    except (CorruptFileError, UnsupportedImageError, MemoryError):
        raise
    except Exception as error:
        raise_if_io_error(error)
        raise CorruptFileError(
            "Its pixel data is corrupt or cut short, and cannot be decoded. Send it again."
        ) from error


def compute_pixel_digest(stored: np.ndarray) -> str:
    """Returns a digest of stored values that is the same in every lossless encoding.

    It covers the size and every fourth row, which is enough to tell two images apart.
    """
    digest = hashlib.sha256(repr(stored.shape).encode())
    digest.update(np.ascontiguousarray(stored[::4], "<u2").data)
    return digest.hexdigest()


def _read_dataset(path: Path) -> Dataset:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UnsupportedImageError(f"Its file is past the limit of {MAX_FILE_BYTES >> 20} MB. Send it smaller.")
    dataset = dcmread(path, force=True)
    repair_vrs(dataset)
    return dataset


def _ensure_transfer_syntax(dataset: Dataset) -> Dataset:
    """Returns `dataset`, or a copy with a Transfer Syntax UID if it has none."""
    if getattr(dataset, "file_meta", Dataset()).get("TransferSyntaxUID"):
        return dataset
    copied = copy.copy(dataset)
    copied.file_meta = FileMetaDataset()
    copied.file_meta.TransferSyntaxUID = _SYNTAX_BY_ENCODING.get(dataset.original_encoding, uid.ExplicitVRLittleEndian)
    return copied


def _decode(dataset: Dataset) -> np.ndarray:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in TRANSFER_SYNTAXES:
        raise UnsupportedImageError("Its transfer syntax cannot be decoded. Send it uncompressed or as JPEG Lossless.")
    if not dataset.get("PixelData"):
        raise CorruptFileError("Its pixel data is missing or cut short. Send it again.")
    if syntax in _PYDICOM_SYNTAXES:
        pixels = pixel_array(dataset, correct_unused_bits=False, view_only=True)
    else:
        pixels = _decompress(dataset)
    if pixels.shape != (dataset.Rows, dataset.Columns):
        raise CorruptFileError(_WRONG_SIZE_REASON)
    if pixels.dtype.kind not in "iu" or pixels.itemsize > 2:
        raise UnsupportedImageError("Its pixels are not integers of 8 to 16 bits. Have the unit send the original.")
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    if syntax not in _PYDICOM_SYNTAXES and pixels.dtype.kind == "u":  # a compressed frame states its own precision
        return pixels
    return _clear_unused_bits(pixels, dataset.BitsStored)


def _decompress(dataset: Dataset) -> np.ndarray:
    frame = get_frame(dataset.PixelData, 0, number_of_frames=1)
    if _END_OF_IMAGE not in frame.rstrip(_FRAME_PADDING)[-16:]:
        raise ValueError("the compressed frame has no end marker")
    if parse_frame_shape(frame) != (dataset.Rows, dataset.Columns, 1):
        raise CorruptFileError(_WRONG_SIZE_REASON)
    # A new Decoder leaves pydicom's global ones unchanged. as_array would cast the frame to Bits Allocated.
    decoder = Decoder(dataset.file_meta.TransferSyntaxUID)
    decoder.add_plugin("imagecodecs", (imagecodecs_plugin.__name__, "decode_frame"))
    errors: list[MemoryError] = []
    try:
        buffer, properties = decoder.as_buffer(dataset, index=0, validate=False, on_memory_error=errors.append)
    except RuntimeError:
        if errors:
            raise errors[0] from None
        raise
    kind = "i" if properties["pixel_representation"] else "u"
    return np.ndarray((dataset.Rows, dataset.Columns), f"{kind}{int(properties['bits_allocated']) // 8}", buffer)


def _clear_unused_bits(pixels: np.ndarray, bits_stored: int) -> np.ndarray:
    """Clears the bits above `bits_stored` (PS3.5 8.1.1). Raises CorruptFileError if they hold image data.

    Clearing an overlay or stray bits lowers the total variation. Clearing significant bits wraps values, which raises
    it.
    """
    unused_bit_count = 8 * pixels.itemsize - bits_stored
    if unused_bit_count <= 0:
        return pixels
    extremes = np.array([pixels.min(), pixels.max()])
    if np.array_equal((extremes << unused_bit_count) >> unused_bit_count, extremes):
        return pixels
    cleared = (pixels << unused_bit_count) >> unused_bit_count
    if _compute_total_variation(cleared) > _compute_total_variation(pixels):
        raise CorruptFileError(
            f"Its pixel values are larger than its Bits Stored, {bits_stored}, allows. Check the unit."
        )
    return cleared


def _compute_total_variation(pixels: np.ndarray) -> int:
    return int(np.abs(np.diff(pixels.astype(np.int32))).sum())
