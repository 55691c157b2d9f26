"""Applies an image's display shutter, which hides what lies outside it (PS3.3 C.7.6.11)."""

import numpy as np
from PIL import Image, ImageDraw
from pydicom import Dataset

from cadnode.intake.header import Header

_EDGES = (
    "ShutterLeftVerticalEdge",
    "ShutterRightVerticalEdge",
    "ShutterUpperHorizontalEdge",
    "ShutterLowerHorizontalEdge",
)
_MAX_COORDINATE_PX = 1_000_000


def get_display_shutter(header: Header) -> Dataset:
    """Returns the attributes of those shapes that are described in full, and an empty data set if none is."""
    stated = header.get_string("ShutterShape").upper().split("\\")
    shutter = Dataset()
    shapes = []

    edges = [edge for keyword in _EDGES for edge in _get_integers(header, keyword)]
    if "RECTANGULAR" in stated and len(edges) == 4 and edges[0] < edges[1] and edges[2] < edges[3]:
        shapes.append("RECTANGULAR")
        for keyword, edge in zip(_EDGES, edges, strict=True):
            setattr(shutter, keyword, edge)

    centre = _get_integers(header, "CenterOfCircularShutter")
    radius = _get_integers(header, "RadiusOfCircularShutter")
    if "CIRCULAR" in stated and len(centre) == 2 and len(radius) == 1 and radius[0] > 0:
        shapes.append("CIRCULAR")
        shutter.CenterOfCircularShutter = centre
        shutter.RadiusOfCircularShutter = radius[0]

    vertices = _get_integers(header, "VerticesOfThePolygonalShutter")
    if "POLYGONAL" in stated and len(vertices) >= 6 and len(vertices) % 2 == 0:
        shapes.append("POLYGONAL")
        shutter.VerticesOfThePolygonalShutter = vertices

    if shapes:
        shutter.ShutterShape = shapes
    return shutter


def apply_shutter(pixels: np.ndarray, shutter: Dataset, spacing_mm: tuple[float, float]) -> np.ndarray:
    """Returns `pixels` with 0 wherever any shape of `shutter` hides them."""
    height, width = pixels.shape
    rows, columns = np.ogrid[1 : height + 1, 1 : width + 1]  # a shutter counts from 1
    is_visible = np.ones(pixels.shape, bool)
    if "ShutterLeftVerticalEdge" in shutter:
        left, right, upper, lower = (shutter[keyword].value for keyword in _EDGES)
        is_visible &= (left <= columns) & (columns <= right)
        is_visible &= (upper <= rows) & (rows <= lower)
    if "RadiusOfCircularShutter" in shutter:
        centre_row, centre_column = shutter.CenterOfCircularShutter
        row_offset = (rows - centre_row) * spacing_mm[0] / spacing_mm[1]  # the radius counts pixels along a row
        is_visible &= (columns - centre_column) ** 2 <= shutter.RadiusOfCircularShutter**2 - row_offset**2
    if "VerticesOfThePolygonalShutter" in shutter:
        vertices = np.array(shutter.VerticesOfThePolygonalShutter, int).reshape(-1, 2) - 1
        inside = Image.new("1", (width, height))  # skimage.draw tests each pixel, which takes seconds at full size
        ImageDraw.Draw(inside).polygon(vertices[:, ::-1].ravel().tolist(), fill=1)
        is_visible &= np.asarray(inside)
    return np.where(is_visible, pixels, 0)


def _get_integers(header: Header, keyword: str) -> list[int]:
    numbers = header.get_floats(keyword)
    if any(abs(number) > _MAX_COORDINATE_PX for number in numbers):
        return []
    return [round(number) for number in numbers]
