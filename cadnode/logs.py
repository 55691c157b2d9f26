"""Logging for the node's processes."""

import logging
import warnings


def silence_dicom_libraries() -> None:
    """Turns off the DICOM libraries' messages, which quote attribute values and so patient data."""
    for name in ("pydicom", "pynetdicom", "highdicom", "python_multipart"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module=name)


def configure_logging(level: int) -> None:
    """Logs to standard error, and sets the `cadnode` logger to `level`."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("cadnode").setLevel(level)
    silence_dicom_libraries()
