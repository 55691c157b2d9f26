"""Batching, half precision and resampling by tensors: on the CPU always, and on CUDA where there is one."""

import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cadnode.demo.phantom import MASS_MM, MASS_RADIUS_MM
from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.reader.inference.batching import BatchingModule
from cadnode.reader.inference.torch_backend import open_torch_backend, resize_tensor_by_area
from cadnode.reader.masses.verification import build_crop_window
from cadnode.reader.model.architecture import build_blank_inputs
from cadnode.reader.preprocessing.breast import find_breast
from cadnode.reader.reader import Reader
from cadnode.settings import ReaderSettings
from tests.support.images import SPACING, make_mammogram
from tests.support.lesions import FINE_SPACING, make_views_with_all_lesions
from tests.support.peers import wait_until


def make_mammograms():
    finer = (cv2.resize(view.pixel_array, None, fx=1.25, fy=1.25) for view in make_views_with_all_lesions())
    return [Mammogram(pixels, FINE_SPACING / 1.25, FINE_SPACING / 1.25, Acquisition.DIGITAL) for pixels in finer]


def assert_agree(reader, tested_reader, images):
    with ThreadPoolExecutor(4) as pool:
        for actual, expected in zip(pool.map(tested_reader.assess, images), map(reader.assess, images), strict=True):
            marks = [[finding for finding in assessment.findings if finding.shown] for assessment in (actual, expected)]
            assert (actual.birads, actual.density) == (expected.birads, expected.density) and marks[1]
            for finding, original in zip(*marks, strict=True):
                assert (finding.kind, finding.box) == (original.kind, pytest.approx(original.box, abs=10))
                assert finding.score == pytest.approx(original.score, abs=0.02)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_agrees_with_the_cpu(reader):
    on_gpu = Reader(reader.bundle, ReaderSettings(device="cuda"))
    assert_agree(reader, on_gpu, 4 * make_mammograms())
    assert "_cpu_reader" not in vars(on_gpu)


def test_half_precision_backend_agrees_with_onnx_backend(reader):
    """A CPU emulates float16 slowly, so each network gets one small crop around a lesion, not whole images."""
    half_precision = open_torch_backend(reader.bundle, "cpu", threads=1, half_precision_batches=True)
    mammogram = Mammogram(make_mammogram(mass=True).pixel_array, SPACING, SPACING, Acquisition.DIGITAL)
    breast = find_breast(mammogram)
    centre = breast.to_stored.invert()(np.array(MASS_MM["CC"]) / SPACING)
    for name in reader.bundle.networks:
        images, *extra_inputs = build_blank_inputs(name, reader.bundle.description.verifier_crop_px).values()
        side_px = images.shape[-1]
        crop = breast.crop(build_crop_window(centre, 2 * MASS_RADIUS_MM, side_px), side_px)
        inputs = [crop[None], *(values[:1] for values in extra_inputs)]
        outputs = [getattr(backend, name)(*inputs) for backend in (half_precision, reader.model.backend)]
        for actual, expected in zip(*outputs, strict=True):
            assert np.abs(actual - expected).max() < 0.02 * max(1, np.abs(expected).max()), name


def test_open_torch_backend_moves_all_weights_to_device(reader):
    backend = open_torch_backend(reader.bundle, "meta", threads=1, half_precision_batches=False)
    networks = [getattr(backend, name).module for name in reader.bundle.networks]
    assert {tensor.device.type for network in networks for tensor in network.state_dict().values()} == {"meta"}


def test_batching_module_joins_waiting_calls_of_equal_size():
    network, sizes, released = torch.nn.PReLU(), [], threading.Event()
    network.register_forward_pre_hook(lambda _, inputs: released.wait(sizes.append(tuple(inputs[0].shape))) and None)
    batched, inputs = BatchingModule(network, False), [torch.rand(shape) for shape in ((1, 4), (2, 4), (3, 4), (1, 5))]
    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(batched, inputs[0])
        wait_until(lambda: sizes)
        futures = [first, *(pool.submit(batched, tensor) for tensor in inputs[1:])]
        wait_until(lambda: sum(map(len, list(batched._waiting.values()))) == 3)
        released.set()
    assert sorted(sizes) == [(1, 4), (1, 5), (5, 4)]
    assert all(torch.equal(future.result(), tensor) for future, tensor in zip(futures, inputs, strict=True))


@given(st.integers(1, 90), st.integers(1, 70))
def test_resize_tensor_by_area_matches_opencv(width, height):
    pixels = np.random.default_rng(0).integers(65536, size=(70, 90), dtype=np.uint16)
    expected = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    assert resize_tensor_by_area(torch.from_numpy(pixels).float(), (width, height)).numpy() == pytest.approx(
        expected, abs=1
    )
