"""GPU errors, injected where PyTorch would raise them."""

import copy
import gc
import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

from cadnode.errors import CadnodeError
from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.reader.inference import device, torch_backend
from cadnode.reader.inference.backend import GpuError
from cadnode.reader.inference.batching import BatchingModule
from cadnode.reader.inference.device import choose_device
from cadnode.reader.reader import Reader
from cadnode.settings import ReaderSettings
from tests.support.images import SPACING, make_mammogram

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device"
ERRORS = [
    torch.OutOfMemoryError("CUDA out of memory."),
    RuntimeError("CUDA error: an illegal memory access was encountered\nFor debugging consider passing..."),
    RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"),
]


class FailingNetwork(torch.nn.PReLU):
    def __init__(self, error):
        super().__init__(device="meta")
        self.error = error
        self.batches = []

    def forward(self, images, *_):
        batch = images + 1
        self.batches.append(weakref.ref(batch))
        raise self.error


@pytest.fixture
def single_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def make_failing_reader(reader, error, recovers):
    gpu_reader = copy.copy(reader)
    gpu_reader.model = copy.copy(reader.model)
    gpu_reader.device_name = "cuda:0"
    gpu_reader._thread = threading.local()
    detector = torch_backend.TorchNetwork(FailingNetwork(error))
    gpu_reader.model.backend = replace(reader.model.backend, detector=detector, recover=lambda: recovers)
    return gpu_reader


@pytest.mark.parametrize("error", ERRORS, ids=["memory", "illegal access", "cuDNN"])
def test_device_error_is_translated_to_gpu_error(error):
    with pytest.raises(GpuError, match=str(error).splitlines()[0] + "$"):
        torch_backend.TorchNetwork(FailingNetwork(error))(np.zeros((1, 4, 4), np.float32))


@pytest.mark.parametrize(("error", "recovers"), [(ERRORS[0], True), (ERRORS[1], False)], ids=["recovered", "lost"])
def test_reader_falls_back_to_cpu_when_gpu_fails(reader, error, recovers):
    mammogram = Mammogram(make_mammogram(mass=True).pixel_array, SPACING, SPACING, Acquisition.DIGITAL)
    gpu_reader = make_failing_reader(reader, error, recovers)
    gpu_reader._cpu_reader = reader
    assert gpu_reader.device_used == "cuda"
    assert gpu_reader.assess(mammogram) == gpu_reader.assess(mammogram) == reader.assess(mammogram)
    assert gpu_reader.device_used == "cpu"
    assert gpu_reader.has_lost_device is not recovers
    assert len(gpu_reader.model.backend.detector.module.batches) == (2 if recovers else 1)


def test_recover_device_returns_false_after_sticky_cuda_error(monkeypatch):
    def raise_illegal_access():
        raise ERRORS[1]

    assert torch_backend._recover_device(torch.device("cpu"))
    monkeypatch.setattr(torch.cuda, "empty_cache", raise_illegal_access)
    assert not torch_backend._recover_device(torch.device("cpu"))


def test_a_stored_error_does_not_keep_the_failed_batch(monkeypatch):
    monkeypatch.setattr("cadnode.reader.inference.batching.get_device", lambda _: torch.device("cpu"))
    network = FailingNetwork(torch.OutOfMemoryError())
    gc.disable()
    try:
        with pytest.raises(torch.OutOfMemoryError) as raised:
            BatchingModule(network, half_precision=False)(torch.zeros(1, 4))
        assert raised.value and [batch() for batch in network.batches] == [None]
    finally:
        gc.enable()


def test_a_reader_does_not_start_on_a_device_that_cannot_run_its_networks(reader, monkeypatch):
    broken = replace(
        reader.model.backend, verifier=torch_backend.TorchNetwork(FailingNetwork(RuntimeError(NO_KERNELS)))
    )
    monkeypatch.setattr("cadnode.reader.two_stage.model.open_backend", lambda *_: broken)
    with pytest.raises(CadnodeError, match=r"verifier does not run.*no kernel image"):
        Reader(reader.bundle, ReaderSettings(device="cpu"))


def test_cpu_error_is_not_translated_to_gpu_error():
    network = FailingNetwork(RuntimeError("a fault of the code"))
    with pytest.raises(GpuError):
        torch_backend.TorchNetwork(network)(np.zeros((1, 4, 4), np.float32))
    with pytest.raises(RuntimeError):
        torch_backend.TorchNetwork(network.to_empty(device="cpu"))(np.zeros((1, 4, 4), np.float32))


def test_choose_device_selects_working_gpu(single_gpu, monkeypatch):
    monkeypatch.setattr(device, "probe_device", lambda _: None)
    assert choose_device().type == "cuda"


def test_gpu_without_kernels_falls_back_to_cpu_unless_requested(single_gpu, monkeypatch):
    def raise_no_kernels(*_, **__):
        raise RuntimeError(f"{NO_KERNELS}\nCUDA kernel errors might be asynchronously reported")

    monkeypatch.setattr(torch, "ones", raise_no_kernels)
    assert choose_device().type == "cpu"
    with pytest.raises(CadnodeError, match=f"{NO_KERNELS}$"):
        choose_device("cuda")


def test_choose_device_without_cuda_returns_cpu_or_raises(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device().type == "cpu"
    with pytest.raises(CadnodeError, match="no CUDA device"):
        choose_device("cuda")


def test_outdated_driver_is_named_as_the_cause(monkeypatch, caplog):
    def raise_outdated_driver():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040).")

    monkeypatch.setattr(device, "has_cuda_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", raise_outdated_driver)
    assert choose_device().type == "cpu"
    assert "too old (found version 12040)" in caplog.text
    with pytest.raises(CadnodeError, match="too old"):
        choose_device("cuda")
