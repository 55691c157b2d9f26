"""Builds a DICOM file from the first bytes of an object that was refused or interrupted."""

import zlib
from contextlib import suppress
from io import BytesIO

from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator
from pydicom.filewriter import write_file_meta_info
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian
from pynetdicom.dsutils import create_file_meta

MAX_HEADER_BYTES = 1 << 18
_PREAMBLE = bytes(128) + b"DICM"
_PIXEL_GROUP = 0x7FE00000


def encode_file_meta(sop_class_uid: UID, sop_instance_uid: UID, transfer_syntax: UID) -> bytes:
    """Returns the preamble and the file meta information (PS3.10 7.1)."""
    meta = create_file_meta(
        sop_class_uid=sop_class_uid, sop_instance_uid=sop_instance_uid, transfer_syntax=transfer_syntax
    )
    buffer = BytesIO()
    write_file_meta_info(buffer, meta)  # type: ignore[arg-type]
    return _PREAMBLE + buffer.getvalue()


def extract_header(first_bytes: bytes, sop_class_uid: UID, sop_instance_uid: UID, transfer_syntax: UID) -> bytes:
    """Returns a file with those elements of `first_bytes` that are whole and precede the pixel data."""
    file_meta = b""
    length = 0
    with suppress(Exception):  # the bytes end anywhere, and may be invalid
        is_deflated = transfer_syntax == DeflatedExplicitVRLittleEndian
        syntax = ExplicitVRLittleEndian if is_deflated else transfer_syntax
        file_meta = encode_file_meta(sop_class_uid, sop_instance_uid, syntax)
        if is_deflated:
            first_bytes = zlib.decompressobj(-zlib.MAX_WBITS).decompress(first_bytes, MAX_HEADER_BYTES)
        buffer = BytesIO(first_bytes)
        encoding = syntax.is_implicit_VR, syntax.is_little_endian
        for element in data_element_generator(buffer, *encoding, stop_when=lambda tag, *_: tag >= _PIXEL_GROUP):
            if isinstance(element, RawDataElement) and len(element.value or b"") < element.length:
                break
            length = buffer.tell()
    return file_meta + first_bytes[:length]
