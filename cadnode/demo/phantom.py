"""A synthetic four-view study with one mass in the left breast. It tests connectivity, not accuracy."""

from datetime import date
from pathlib import Path

import cv2
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import DigitalMammographyXRayImageStorageForPresentation, generate_uid

from cadnode.intake.views import CODE_BY_VIEW
from dicom_sr_templates import build_dataset, encode_code

VIEWS = (("R", "CC"), ("L", "CC"), ("R", "MLO"), ("L", "MLO"))
FIELD_MM = (180, 230)
MASS_MM = {"CC": (52, 92), "MLO": (58, 128)}  # from the chest wall and from the top
MASS_RADIUS_MM = 9
_DRAWING_MM = 0.2
_SPICULE_COUNT = 22
_ORIENTATIONS = {("R", "CC"): ["P", "L"], ("L", "CC"): ["A", "R"], ("R", "MLO"): ["P", "FL"], ("L", "MLO"): ["A", "FR"]}


def draw_phantom_pixels(laterality: str, view: str, with_mass: bool, spacing_mm: float) -> np.ndarray:
    """Draw a view in 12-bit pixels, with the chest wall on the left for a left breast and else on the right."""
    random = np.random.default_rng(VIEWS.index((laterality, view)))
    x, y = np.meshgrid(*(np.arange(0, length, _DRAWING_MM, dtype=np.float32) for length in FIELD_MM))

    def generate_texture(size_mm: float) -> np.ndarray:
        cells = random.standard_normal([round(length / size_mm) for length in FIELD_MM[::-1]], np.float32)
        return cv2.resize(cells, x.shape[::-1], interpolation=cv2.INTER_CUBIC)

    middle = 115 if view == "CC" else 128
    normalized_distance = np.hypot(x / 112, (y - middle) / 88)  # 1 at the skin
    if view == "MLO":
        normalized_distance = np.where(
            y < middle, np.minimum(normalized_distance, x / (52 + 0.3 * y)), normalized_distance
        )
    gland = np.exp(-(np.hypot((x - 62) / 42, (y - middle) / 52) ** 2))
    strands = sum(np.exp(-((generate_texture(size) / 0.07) ** 2)) for size in (9, 14, 20))
    tissue = 0.44 + gland * (0.03 + 0.004 * generate_texture(2)) + (0.008 + 0.014 * gland) * strands
    tissue += 0.007 * generate_texture(1.2) + 0.008 * generate_texture(0.4)
    if view == "MLO":
        pectoral_muscle = np.clip((48 - 0.36 * y - x) / 5, 0, 1)
        tissue += 0.17 * pectoral_muscle
    if with_mass:
        centre_x, centre_y = MASS_MM[view]
        tissue += 0.24 * _draw_mass(x - centre_x, y - centre_y)
    thickness = np.clip(1 - normalized_distance**6, 0, 1) ** 0.3

    size = [round(length / spacing_mm) for length in FIELD_MM]
    pixels = cv2.resize((tissue * thickness).astype(np.float32), size)
    if laterality == "R":
        pixels = np.fliplr(pixels)
    return (np.clip(pixels, 0, 1) * 4095).astype(np.uint16, order="C")


def _draw_mass(x_mm: np.ndarray, y_mm: np.ndarray) -> np.ndarray:
    """Return the thickness, from 0 to 1, of a spiculated mass, at distances from its centre."""
    angle = np.arctan2(y_mm, x_mm)
    unevenness = 1 + 0.12 * np.sin(3 * angle) + 0.1 * np.sin(7 * angle + 1) + 0.03 * np.sin(13 * angle)
    normalized_distance = np.hypot(x_mm, y_mm) / (MASS_RADIUS_MM * unevenness)
    core = np.clip(1 - normalized_distance**3, 0, 1) ** 0.6
    random = np.random.default_rng(0)
    directions = np.linspace(-np.pi, np.pi, _SPICULE_COUNT, endpoint=False) + random.normal(0, 0.1, _SPICULE_COUNT)
    is_near = normalized_distance < 3
    offsets = angle[is_near, None] - directions
    radii = np.hypot(x_mm, y_mm)[is_near, None]
    tapers = np.clip(1 - radii / (MASS_RADIUS_MM * random.uniform(1.5, 2.5, _SPICULE_COUNT)), 0, 1)
    spicules = (
        np.sqrt(tapers) * (np.cos(offsets) > 0) * np.exp(-((radii * np.sin(offsets) / (0.2 + 0.7 * tapers)) ** 2))
    )
    core[is_near] += 0.35 * spicules.max(axis=1) * (1 - core[is_near])
    return core


def build_phantom_image(
    laterality: str, view: str, study_uid: str, with_mass: bool, spacing_mm: float = 0.1
) -> Dataset:
    """Return a view as a Digital Mammography image for presentation."""
    view_code = encode_code(CODE_BY_VIEW[view])
    view_code.ViewModifierCodeSequence = []
    image = build_dataset(
        SOPClassUID=DigitalMammographyXRayImageStorageForPresentation,
        SOPInstanceUID=generate_uid(),
        SeriesInstanceUID=generate_uid(),
        StudyInstanceUID=study_uid,
        PatientName="Phantom^Drawn",
        PatientID="PHANTOM",
        IssuerOfPatientID="CADNODE-DEMO",
        StudyDate=f"{date.today():%Y%m%d}",
        StudyTime="090000",
        Modality="MG",
        PresentationIntentType="FOR PRESENTATION",
        ImageType=["DERIVED", "PRIMARY"],
        AnatomicRegionSequence=[encode_code(codes.SCT.Breast)],
        ImageLaterality=laterality,
        ViewCodeSequence=[view_code],
        PatientOrientation=_ORIENTATIONS[laterality, view],
        DetectorType="DIRECT",
        ImagerPixelSpacing=[spacing_mm, spacing_mm],
        WindowCenter=2048,
        WindowWidth=4096,
    )
    pixels = draw_phantom_pixels(laterality, view, with_mass, spacing_mm)
    image.set_pixel_data(pixels, "MONOCHROME2", 12, generate_instance_uid=False)
    return image


def write_phantom_study(directory: Path) -> str:
    """Write the four views to `directory` as a new study, and return its Study Instance UID."""
    directory.mkdir(parents=True, exist_ok=True)
    study_uid = generate_uid()
    for laterality, view in VIEWS:
        image = build_phantom_image(laterality, view, study_uid, with_mass=laterality == "L")
        image.save_as(directory / f"{laterality}_{view}.dcm", enforce_file_format=True)
    return study_uid
