"""Device selection, with the errors that torch raises for unsupported NVIDIA drivers and GPUs."""

import logging

import pytest
import torch
from torch.overrides import TorchFunctionMode

from lookalike_core.errors import InvalidRequest
from lookalike_vision.backends import devices
from lookalike_vision.backends.devices import (
    DeviceInfo,
    choose_device,
    probe_device,
)

CPU = torch.device("cpu")
OLD_DRIVER_ERROR = "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver."
OLD_GPU_ERROR = (
    "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might be reported"
)
OUT_OF_MEMORY_ERROR = "CUDA error: out of memory"


class SimulatedGpu(TorchFunctionMode):
    """Allocates on the CPU, and raises `message` from the torch function named `failing_function`."""

    def __init__(self, failing_function=None, message=""):
        super().__init__()
        self.failing_function, self.message = failing_function, message

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ == self.failing_function:
            raise RuntimeError(self.message)
        return function(*args, **{name: value for name, value in (kwargs or {}).items() if name != "device"})


@pytest.fixture(autouse=True)
def clear_device_cache():
    choose_device.cache_clear()
    yield
    choose_device.cache_clear()


@pytest.fixture
def single_gpu(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (7 << 30, 8 << 30))


@pytest.mark.parametrize(
    ("failing_function", "message", "expected"),
    [
        ("zeros", OLD_DRIVER_ERROR, r"driver on your system is too old \(found version 12040\)\. .*update the driver"),
        ("add", OLD_GPU_ERROR, "no kernel image is available.*no kernels for this GPU's architecture"),
        ("matmul", "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED", "CUBLAS_STATUS_NOT_INITIALIZED.*nvidia-smi"),
        ("zeros", OUT_OF_MEMORY_ERROR, "out of memory.*Free some of its memory"),
    ],
)
def test_auto_falls_back_to_cpu_and_explicit_device_raises(failing_function, message, expected, single_gpu, caplog):
    with SimulatedGpu(failing_function, message):
        info = probe_device("auto")
        assert choose_device("auto") == choose_device("auto") == CPU
        with pytest.raises(InvalidRequest, match=f"{expected}.*LOOKALIKE_DEVICE=cpu") as raised:
            choose_device("cuda")
    assert (info.name, info.free_bytes) == ("cpu", None)
    assert info.fallback_reason.startswith("Encoding on the CPU. Can't use the device 'cuda'")
    assert caplog.record_tuples == [(devices.__name__, logging.WARNING, info.fallback_reason)]
    assert "auto" not in str(raised.value)


def test_auto_selects_working_gpu_and_reports_free_memory(single_gpu):
    with SimulatedGpu():
        assert probe_device("auto") == DeviceInfo("cuda", 7 << 30)


def test_invalid_device_index_error_names_highest_index(single_gpu):
    with SimulatedGpu("zeros", "CUDA error: invalid device ordinal"), pytest.raises(InvalidRequest, match=r"is 0\."):
        probe_device("cuda:1")


def test_auto_selects_cpu_silently_without_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert probe_device("auto") == DeviceInfo("cpu")
