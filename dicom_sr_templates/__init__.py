"""The DICOM Mammography CAD SR (PS3.16 TID 4000 family) as typed values, written and read back.

Import it as `sr`: names such as `sr.Finding` and `sr.Image` are the templates' terms, which other libraries use too.
"""

from dicom_sr_templates import codes
from dicom_sr_templates.encoding import build_dataset, encode_code
from dicom_sr_templates.model import (
    Algorithm,
    Assessment,
    CalculatedValue,
    CompositeFeature,
    Composition,
    Finding,
    Image,
    Impression,
    InvalidReport,
    MammographyCadReport,
    OperatingPoint,
    Performed,
    RenderingIntent,
)
from dicom_sr_templates.reading import read_report
from dicom_sr_templates.writing import write_report

__all__ = [
    "Algorithm",
    "Assessment",
    "CalculatedValue",
    "CompositeFeature",
    "Composition",
    "Finding",
    "Image",
    "Impression",
    "InvalidReport",
    "MammographyCadReport",
    "OperatingPoint",
    "Performed",
    "RenderingIntent",
    "build_dataset",
    "codes",
    "encode_code",
    "read_report",
    "write_report",
]
