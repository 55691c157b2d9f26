"""The settings of the reader."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, StringConstraints

from cadnode.options import STANDARD_VIEWS, DistortionMethod, PointName, View
from cadnode.settings.values import Count, Seconds, SettingsSection


class ReaderSettings(SettingsSection):
    """Which model reads, on which device, and at which operating point."""

    bundle: Path | None = None
    device: Annotated[str, StringConstraints(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    operating_point: PointName = PointName.DEFAULT
    distortion: DistortionMethod = DistortionMethod.LEARNED
    synthetic_2d: bool = False
    expected_views: tuple[View, ...] = STANDARD_VIEWS
    images_at_once: Annotated[Count, Field(le=64)] | None = None
    timeout_seconds: Seconds = 60
