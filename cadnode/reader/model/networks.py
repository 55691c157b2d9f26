"""The networks, on any convolutional backbone that timm knows. Their layers' names are stored in bundles."""

from typing import Any, NamedTuple

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from cadnode.reader.model.architecture import (
    CALCIFICATION_PATCH_PX,
    DETECTOR_STRIDE,
    MASK_STRIDE,
    Architecture,
    Attribute,
)

_LESION_PRIOR_LOGIT = -4.0  # the initial bias of a lesion map, since lesions are rare
_CANCER_PRIOR_LOGIT = -5.0
_MIDDLE_DENSITY = 2.5


def _build_conv_block(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _upsample(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2)


def _crop_centre(features: Tensor) -> Tensor:
    side = features.shape[-1]
    inner = slice(side // 4, side - side // 4)
    return features[..., inner, inner]


def _pool_whole_and_centre(features: Tensor) -> Tensor:
    return torch.cat([features.mean((2, 3)), _crop_centre(features).mean((2, 3))], 1)


class Network(nn.Module):
    """A backbone cut to the levels from `finest_stride` to the architecture's deepest."""

    def __init__(self, architecture: Architecture, finest_stride: int, imagenet: bool) -> None:
        super().__init__()
        self.architecture = architecture
        with torch.device("meta"):
            probe: Any = timm.create_model(architecture.backbone, features_only=True)
        strides = probe.feature_info.reduction()
        channels = probe.feature_info.channels()
        levels = [i for i, stride in enumerate(strides) if finest_stride <= stride <= architecture.deepest_stride]
        self.level_channels: list[int] = [channels[level] for level in levels]
        self.finest_stride: int = strides[levels[0]]
        self.backbone = timm.create_model(
            architecture.backbone,
            pretrained=imagenet,
            in_chans=1,
            features_only=True,
            feature_cls="getter",
            out_indices=levels,
            drop_path_rate=architecture.stochastic_depth or None,  # not every backbone has the option
        )


class DetectorOutput(NamedTuple):
    """Maps with one cell for every DETECTOR_STRIDE pixels."""

    logit: Tensor  # of a soft-tissue lesion of any kind
    distortion: Tensor  # logit that lines converge here
    attributes: Tensor
    offset: Tensor  # (x, y) from the cell to the lesion's centre, in cells
    log_size: Tensor  # of the lesion's diameter over TYPICAL_DIAMETER_MM
    cancer: Tensor | None  # logit of a cancer of any kind; None without Architecture.has_cancer_map


class Detector(Network):
    """The first stage, which maps the soft-tissue lesions of a whole breast in one pass."""

    def __init__(self, architecture: Architecture, imagenet: bool = False) -> None:
        super().__init__(architecture, DETECTOR_STRIDE, imagenet)
        width = architecture.head_channels
        self.laterals = nn.ModuleList(_build_conv_block(channels, width, 1) for channels in self.level_channels)
        self.merge = nn.Sequential(_build_conv_block(width, width, 3), _build_conv_block(width, width, 3))
        self.maps = nn.Conv2d(width, 4, 1)
        self.maps.bias = nn.Parameter(torch.tensor([_LESION_PRIOR_LOGIT, 0, 0, 0]))
        self.distortion = nn.Conv2d(width, 1, 1)
        self.distortion.bias = nn.Parameter(torch.tensor([_LESION_PRIOR_LOGIT]))
        self.traits = nn.Conv2d(width, len(Attribute), 1)
        self.cancer = None
        if architecture.has_cancer_map:
            self.cancer = nn.Sequential(_build_conv_block(width, width, 1), nn.Conv2d(width, 1, 1))
            self.cancer[1].bias = nn.Parameter(torch.tensor([_CANCER_PRIOR_LOGIT]))

    def forward(self, pixels: Tensor) -> DetectorOutput:
        """Returns the maps of a batch of images."""
        levels = [lateral(level) for lateral, level in zip(self.laterals, self.backbone(pixels), strict=True)]
        merged = levels.pop()
        for level in reversed(levels):
            merged = level + _upsample(merged)
        features = self.merge(merged)
        maps = self.maps(features).float()
        return DetectorOutput(
            logit=maps[:, 0],
            distortion=self.distortion(features)[:, 0].float(),
            attributes=self.traits(features).float(),
            offset=maps[:, 1:3],
            log_size=maps[:, 3],
            cancer=self.cancer(features)[:, 0].float() if self.cancer else None,
        )


class OutliningNetwork(Network):
    """A network that brings its deepest features back to MASK_STRIDE."""

    def __init__(self, architecture: Architecture, imagenet: bool, maps: int) -> None:
        super().__init__(architecture, MASK_STRIDE, imagenet)
        *shallow, deepest = self.level_channels
        input_channels = 2 * architecture.head_channels
        self.context = _build_conv_block(deepest, input_channels, 3)
        self.narrow = nn.ModuleList()
        self.refine = nn.ModuleList()
        for channels in reversed(shallow):
            output_channels = max(8, input_channels // 2)
            self.narrow.append(nn.Conv2d(input_channels, output_channels, 1))
            self.refine.append(_build_conv_block(output_channels + channels, output_channels, 3))
            input_channels = output_channels
        self.inside = nn.Conv2d(input_channels, maps, 1)

    def decode(self, features: Tensor, shallow: list[Tensor]) -> Tensor:
        """Returns the maps, from the deepest features and the backbone's shallower levels."""
        for narrow, refine, level in zip(self.narrow, self.refine, reversed(shallow), strict=True):
            features = refine(torch.cat([_upsample(narrow(features)), level], 1))
        maps = self.inside(features).float()
        if self.finest_stride > MASK_STRIDE:
            return functional.interpolate(maps, scale_factor=self.finest_stride // MASK_STRIDE, mode="bilinear")
        return maps


class VerifierOutput(NamedTuple):
    """The verifier's outputs for each crop."""

    logit: Tensor  # that the candidate is a lesion
    distortion: Tensor  # logit that lines converge on it
    attributes: Tensor
    inside: Tensor  # logits, at MASK_STRIDE, that a pixel belongs to it


class Verifier(OutliningNetwork):
    """The second stage, which classifies a fine crop of one candidate and maps its extent."""

    def __init__(self, architecture: Architecture, imagenet: bool = False) -> None:
        super().__init__(architecture, imagenet, maps=1)
        width = architecture.head_channels
        pooled = 4 * width + 1
        self.scores = nn.Sequential(nn.Dropout(0.2), nn.Linear(pooled, width), nn.ReLU(), nn.Linear(width, 2))
        self.traits = nn.Sequential(nn.Dropout(0.2), nn.Linear(pooled, len(Attribute)))
        self.digital = nn.Parameter(torch.zeros(2 * width, 1, 1))  # film outlines are drawn more loosely

    def forward(self, crops: Tensor, log_size: Tensor, is_digital: Tensor) -> VerifierOutput:
        """Classifies a batch of crops, given each candidate's size and whether its image is digital."""
        *shallow, deepest = self.backbone(crops)
        context = self.context(deepest)
        pooled = torch.cat([_pool_whole_and_centre(context), log_size[:, None]], 1)
        scores = self.scores(pooled).float()
        linear = self.traits(pooled).float()
        outline_style = is_digital[:, None, None, None] * self.digital
        inside = self.decode(context + outline_style.to(context.dtype), shallow)
        # Malignancy has the hidden layer, so its index among the linear outputs serves for distortion.
        return VerifierOutput(
            logit=scores[:, 0],
            distortion=linear[:, 0],
            attributes=torch.cat([scores[:, 1:], linear[:, 1:]], 1),
            inside=inside[:, 0],
        )


class TissueOutput(NamedTuple):
    """The tissue segmenter's outputs for each breast."""

    maps: Tensor  # logits, at MASK_STRIDE, of breast, muscle and fibroglandular tissue
    density: Tensor  # on the scale 1 to 4


class TissueSegmenter(OutliningNetwork):
    """Maps the tissues of a whole breast at low resolution, and rates its density."""

    def __init__(self, architecture: Architecture, imagenet: bool = False) -> None:
        super().__init__(architecture, imagenet, maps=3)
        self.density = nn.Conv2d(2 * architecture.head_channels, 1, 1)

    def forward(self, pixels: Tensor) -> TissueOutput:
        """Returns the maps, and the mean density over the tissue that they show."""
        *shallow, deepest = self.backbone(pixels)
        context = self.context(deepest)
        maps = self.decode(context, shallow)
        breast, muscle, _ = maps.detach().sigmoid().split(1, 1)
        tissue = functional.avg_pool2d(breast * (1 - muscle), self.architecture.deepest_stride // MASK_STRIDE)
        total = (self.density(context).float() * tissue).sum((1, 2, 3))
        area = tissue.sum((1, 2, 3)) + 1e-3
        return TissueOutput(maps, _MIDDLE_DENSITY + total / area)


class FeatureExtractor(Network):
    """An ImageNet backbone without fine-tuning, whose features the cascade of SVMs pools."""

    def __init__(self, architecture: Architecture, imagenet: bool = False) -> None:
        super().__init__(architecture, DETECTOR_STRIDE, imagenet)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Returns a feature map for each level."""
        return self.backbone(pixels)


class CalcificationFilter(nn.Module):
    """Distinguishes a calcification from noise, crossing fibres and vessels."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            *_build_conv_block(1, 8, 3),
            *_build_conv_block(8, 24, 3, stride=2),
            *_build_conv_block(24, 32, 3, stride=2),
            *_build_conv_block(32, 48, 3, stride=2),
        )
        features = 48 * (CALCIFICATION_PATCH_PX // 8) ** 2
        self.score = nn.Sequential(nn.Flatten(), nn.Linear(features, 48), nn.ReLU(), nn.Linear(48, 1))

    def forward(self, patches: Tensor) -> Tensor:
        """Returns the logit that each patch has a calcification in its middle."""
        return self.score(self.backbone(patches))[:, 0].float()


class ClusterOutput(NamedTuple):
    """The cluster classifier's logits for each crop."""

    suspicious: Tensor  # a group of calcifications that is not typically benign
    malignant: Tensor


class ClusterClassifier(Network):
    """Classifies the group of calcifications at the centre of a noise-normalized crop."""

    def __init__(self, architecture: Architecture, imagenet: bool = False) -> None:
        super().__init__(architecture, architecture.deepest_stride, imagenet)
        width = architecture.head_channels
        self.context = _build_conv_block(self.level_channels[-1], width, 3)
        self.scores = nn.Sequential(nn.Dropout(0.2), nn.Linear(2 * width, 2))

    def forward(self, crops: Tensor) -> ClusterOutput:
        """Returns the logits for a batch of crops."""
        logits = self.scores(_pool_whole_and_centre(self.context(self.backbone(crops)[-1]))).float()
        return ClusterOutput(logits[:, 0], logits[:, 1])


class CompactClusterClassifier(nn.Module):
    """The cluster classifier of bundles that state no Architecture for it. It has no malignancy output."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            *_build_conv_block(1, 16, 5, stride=2),
            *_build_conv_block(16, 24, 3, stride=2),
            *_build_conv_block(24, 32, 3, stride=2),
            *_build_conv_block(32, 32, 3),
            *_build_conv_block(32, 48, 3, stride=2),
            *_build_conv_block(48, 48, 3),
        )
        self.score = nn.Sequential(nn.Linear(2 * 48, 48), nn.ReLU(), nn.Linear(48, 1))

    def forward(self, images: Tensor) -> Tensor:
        """Returns the logit that each image has a suspicious group in its middle."""
        return self.score(_pool_whole_and_centre(self.backbone(images)))[:, 0].float()
