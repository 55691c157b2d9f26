"""The phantom at a fine spacing, with lesions of each kind drawn in."""

import copy
from functools import cache

import cv2
import numpy as np
from pydicom.uid import generate_uid

from cadnode.demo.phantom import build_phantom_image
from tests.support.images import STUDY, set_pixels

FINE_SPACING = 0.125
DISTORTION_MM = {"CC": (36, 146), "MLO": (44, 166)}
CLUSTER_MM = {"CC": (86, 122), "MLO": (86, 152)}
DISTORTION_RADIUS_MM, CLUSTER_RADIUS_MM, CALCIFICATION_COUNT = 13, 4, 12


@cache
def _draw_lesions(lesions, side, view):
    dataset = build_phantom_image(side, view, STUDY, "mass" in lesions, FINE_SPACING)
    random, pixels = np.random.default_rng(1), dataset.pixel_array
    lines, calcifications = np.zeros((2, *pixels.shape), np.float32)
    for angle in np.linspace(0, 2 * np.pi, 18, endpoint=False) + random.normal(0, 0.1, 18):
        ends = np.outer([random.uniform(0.1, 0.25), random.uniform(0.9, 1.5)], [np.cos(angle), np.sin(angle)])
        start, end = ((DISTORTION_MM[view] + DISTORTION_RADIUS_MM * ends) / FINE_SPACING).astype(int).tolist()
        cv2.line(lines, start, end, 190 * ("distortion" in lesions), 4)
    angles = np.arange(CALCIFICATION_COUNT) * 2.4
    radii = CLUSTER_RADIUS_MM * np.sqrt((np.arange(CALCIFICATION_COUNT) + 0.5) / CALCIFICATION_COUNT)
    spiral = radii * [np.cos(angles), np.sin(angles)]
    columns, rows = ((CLUSTER_MM[view] + spiral.T) / FINE_SPACING).astype(int).T
    calcifications[rows, columns] = 2500 * ("cluster" in lesions)
    added = (
        cv2.GaussianBlur(lines, (0, 0), 1.5)
        + cv2.GaussianBlur(calcifications, (0, 0), 1)
        + random.normal(0, 20, pixels.shape)
    )
    return set_pixels(dataset, np.where(pixels > 0, np.clip(pixels + added, 0, 4095), 0).astype(np.uint16))


def make_lesion_mammogram(*lesions, side="L", view="CC"):
    """Lesions are "mass", "distortion" and "cluster", and are drawn for a left breast."""
    dataset = copy.deepcopy(_draw_lesions(lesions, side, view))
    dataset.SOPInstanceUID = generate_uid()
    return dataset


def make_views_with_all_lesions():
    return [make_lesion_mammogram("mass", "distortion", "cluster", view=view) for view in ("CC", "MLO")]
