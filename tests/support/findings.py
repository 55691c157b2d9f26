"""Findings made up for the logic that follows the networks."""

from cadnode.findings.lesions import Finding, LesionKind, Location
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.model_identity import ModelIdentity, OperatingPoint, SearchMethod
from cadnode.options import PointName

POINTS = tuple(OperatingPoint(name, at, 0.1, 0.9) for name, at in zip(PointName, (0.8, 0.5, 0.2), strict=True))
MODEL = ModelIdentity(
    "0" * 64,
    dict.fromkeys(LesionKind, dict.fromkeys(Acquisition, POINTS)),
    methods={LesionKind.DISTORTION: SearchMethod("learned", is_default=True)},
    highly_suggestive_from=0.9,
)


def make_finding(score, x=5, kind=LesionKind.MASS, point=None, half=5, **fields):
    outline = ((x - half, 5 - half), (x + half, 5 - half), (x + half, 5 + half), (x - half, 5 + half))
    return Finding(kind, score, point, outline, 10, 100, **fields)


def make_location(behind, aside=0):
    return Location((behind**2 + aside**2) ** 0.5, behind, aside, "middle", None)
