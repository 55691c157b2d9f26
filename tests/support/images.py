"""Small generated mammograms."""

import copy
from functools import cache

import numpy as np
from pydicom import Dataset
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid

from cadnode.demo.phantom import VIEWS, build_phantom_image

SPACING = 0.2
STUDY = "1.2.3.4"
WHITE = 4095
_build_cached_phantom = cache(build_phantom_image)


def make_mammogram(side="L", view="CC", mass=False, study=STUDY, **attributes):
    dataset = copy.deepcopy(_build_cached_phantom(side, view, STUDY, mass, SPACING))
    dataset.SOPInstanceUID = generate_uid()
    dataset.StudyInstanceUID = study
    return set_attributes(dataset, **attributes)


def set_attributes(dataset, **attributes):
    """An attribute given as None is removed."""
    for keyword, value in attributes.items():
        if value is None:
            dataset.pop(keyword, None)
        else:
            setattr(dataset, keyword, value)
    return dataset


def set_pixels(dataset, pixels, photometric="MONOCHROME2", bits=12):
    dataset.set_pixel_data(pixels.copy(order="C"), photometric, bits, generate_instance_uid=False)
    return dataset


def make_small_mammogram(side="L", view="CC", study=STUDY, **attributes):
    """The smallest image that is read, for the stand-in model. Each side and view has pixels of its own."""
    made = make_mammogram(side, view, study=study, **attributes)
    random = np.random.default_rng(VIEWS.index((side, view)))
    return set_pixels(made, random.integers(1000, 1100, (128, 128), np.uint16))


def make_small_views(study=STUDY, **attributes):
    return [make_small_mammogram(side, view, study, **attributes) for side, view in VIEWS]


def make_secondary_capture(side="L", view="CC", shape=(128, 128), is_colour=False, **attributes):
    """A workstation's Secondary Capture with Modality MG and no spacing. With `side` None, it names no view."""
    capture = make_small_mammogram(side or "L", view, SOPClassUID=SecondaryCaptureImageStorage, ConversionType="WSD")
    set_attributes(capture, ImageLaterality=None, Laterality=side, ImagerPixelSpacing=None, PresentationIntentType=None)
    if side is None:
        set_attributes(capture, ViewCodeSequence=None, ViewPosition=None)
    if is_colour:
        set_pixels(capture, np.zeros((*shape, 3), np.uint8), "RGB", 8)
    else:
        set_pixels(capture, np.zeros(shape, np.uint16))
    return set_attributes(capture, **attributes)


def make_wrapped_tomosynthesis(side="L", view="CC", frame_bytes=100):
    """A Secondary Capture as Hologic writes it: no term in its descriptions, and its frames in a private sequence."""
    capture = make_secondary_capture(side, view)
    frames = Dataset()
    frames.private_block(0x7E01, "HOLOGIC, Inc.", create=True).add_new(0x12, "OB", bytes(frame_bytes))
    capture.private_block(0x7E01, "HOLOGIC, Inc.", create=True).add_new(0x10, "SQ", [frames])
    capture[0x7E011010].is_undefined_length = True
    return capture


def truncate_pixel_data(dataset):
    dataset.PixelData = dataset.PixelData[:5000]
    return dataset


def make_four_views(study=STUDY, mass=True):
    return [make_mammogram(side, view, mass and side == "L", study) for side, view in VIEWS]


def save(directory, *datasets):
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{generate_uid()}.dcm" for _ in datasets]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.save_as(path, enforce_file_format=True)
    return paths


def compute_coordinates_mm(pixels):
    """The x and the y of every pixel."""
    rows, columns = np.indices(pixels.shape, np.float32) * SPACING
    return columns, rows


def make_ellipse_mask(pixels, x_mm, y_mm, half_width_mm, half_height_mm):
    x, y = compute_coordinates_mm(pixels)
    return np.hypot((x - x_mm) / half_width_mm, (y - y_mm) / half_height_mm) < 1


def set_raw_attribute(dataset, keyword, value, vr=None):
    """Sets an attribute to bytes, or to a `vr`, that pydicom would not write."""
    value += b" " * (len(value) % 2)
    dataset[keyword] = RawDataElement(Tag(keyword), vr or dictionary_VR(keyword), len(value), value, 0, False, True)
    dataset.set_original_encoding(False, True, dataset._character_set)  # or pydicom encodes it anew
    return dataset


def make_lut_sequence(entries, count=None, first=0, bits=16):
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [count or len(entries), first, bits])
    item.add_new("LUTData", "OW", np.asarray(entries).astype("<u2").tobytes())
    return [item]
