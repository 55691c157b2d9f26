"""Folds batch normalisation into the convolutions before it, which saves a pass over every feature map."""

import copy
from itertools import pairwise

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from cadnode.reader.inference.device import get_device

_PROBE_PX = 64


def fuse_batch_norm(network: nn.Module) -> nn.Module:
    """Returns a faster copy for inference only. A backbone whose layers do not run in their order stays as it is."""
    result = copy.deepcopy(network)
    for parent in list(result.modules()):
        for (name, convolution), (next_name, norm) in pairwise(list(parent.named_children())):
            if not (isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)):
                continue
            if convolution.out_channels == norm.num_features:
                setattr(parent, name, fuse_conv_bn_eval(convolution, norm))
                setattr(parent, next_name, getattr(norm, "act", nn.Identity()))  # timm's norms hold the activation
    if not torch.allclose(_run_probe(result), _run_probe(network), rtol=1e-2, atol=1e-2):
        result.backbone = network.backbone
    return result


@torch.inference_mode()
def _run_probe(network: nn.Module) -> torch.Tensor:
    probe = torch.randn(1, 1, _PROBE_PX, _PROBE_PX, generator=torch.Generator().manual_seed(0))
    return network.get_submodule("backbone")(probe.to(get_device(network)))[-1]
