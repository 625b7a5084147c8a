"""Selects the PyTorch device and floating-point type, and limits the number of compute threads."""

import logging
import warnings
from dataclasses import dataclass
from functools import cache

import cv2
import torch
from threadpoolctl import threadpool_limits

from lookalike_core.errors import InvalidRequest
from lookalike_vision.backends.onednn import has_native_bfloat16

MIN_BFLOAT16_CAPABILITY = (8, 0)  # Ampere is the first CUDA architecture with bfloat16 in hardware.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    """The device in use, never `auto`."""
    free_bytes: int | None = None
    """The free memory of a CUDA device."""
    fallback_reason: str | None = None
    """A message for the user, if `auto` detected an unusable GPU and selected the CPU."""


@cache
def choose_device(name: str = "auto") -> torch.device:
    """Return the device that `probe_device` selects for `name`. A fallback to the CPU is logged once per process."""
    info = probe_device(name)
    if info.fallback_reason:
        log.warning("%s", info.fallback_reason)
    return torch.device(info.name)


def probe_device(name: str) -> DeviceInfo:
    """Run kernels on the device `name`, and raise InvalidRequest if they fail. `auto` falls back to the CPU instead.

    Probing a GPU initializes CUDA or Metal, after which this process must not fork.
    """
    with warnings.catch_warnings(action="ignore"):  # torch also reports an unsupported driver or GPU as warnings.
        candidate = _detect_device() if name == "auto" else name
        if candidate == "cpu":
            return DeviceInfo("cpu")
        try:
            device = torch.device(candidate)
            # Allocation and zero-filling succeed even on a GPU for which torch has no kernels.
            matrix = torch.zeros(8, 8, device=device) + 1
            (matrix @ matrix).sum().item()
            return DeviceInfo(candidate, torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else None)
        except Exception as error:  # RuntimeError, AssertionError, ImportError or DeferredCudaCallError, by cause.
            cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
            message = f"Can't use the device {candidate!r}: {cause}. {_suggest_remedy(candidate, error)}"
            if name == "auto":
                return DeviceInfo("cpu", fallback_reason=f"Encoding on the CPU. {message}")
            raise InvalidRequest(f"{message} To encode on the CPU, set LOOKALIKE_DEVICE=cpu.") from error


def _detect_device() -> str:
    # With a driver that is too old, `is_available` is false, but `device_count` still finds the GPU through NVML.
    if torch.cuda.is_available() or torch.cuda.device_count():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _suggest_remedy(name: str, error: Exception) -> str:
    device_type, _, index = name.partition(":")
    if is_out_of_memory(error):
        return "Free some of its memory, or lower LOOKALIKE_WORKERS."
    if device_type == "mps":
        return "MPS requires macOS on Apple silicon."
    if device_type != "cuda":
        return "The device names are auto, cpu, cuda, cuda:N and mps."
    if not torch.backends.cuda.is_built():
        return "Install a CUDA build of PyTorch."
    if index.isdigit() and 0 < (device_count := torch.cuda.device_count()) <= int(index):
        return f"The highest CUDA device index on this machine is {device_count - 1}."
    if "no kernel image" in str(error):
        return f"PyTorch {torch.__version__} has no kernels for this GPU's architecture: install a compatible build."
    return (
        f"PyTorch {torch.__version__} requires an NVIDIA GPU and a driver that supports CUDA {torch.version.cuda}: "
        "check both with `nvidia-smi`, and update the driver or install a PyTorch build for its CUDA version."
    )


def synchronize_stream(device: torch.device) -> None:
    """Block until this thread's CUDA stream on `device` is idle, without busy-waiting as PyTorch does by default."""
    event = torch.cuda.Event(blocking=True)
    event.record(torch.cuda.current_stream(device))
    event.synchronize()


def set_thread_count(thread_count: int) -> None:
    """Limit PyTorch, OpenCV and the BLAS libraries of this process to `thread_count` threads each."""
    torch.set_num_threads(thread_count)
    cv2.setNumThreads(thread_count)
    threadpool_limits(thread_count)


def get_fastest_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` computes it in hardware, or else float32: emulated bfloat16 is slower."""
    if device.type == "cuda":
        is_native = torch.cuda.get_device_capability(device) >= MIN_BFLOAT16_CAPABILITY
    else:
        is_native = has_native_bfloat16(device)
    return torch.bfloat16 if is_native else torch.float32


def is_out_of_memory(error: Exception) -> bool:
    """Return True if `error` is a failed allocation. cuBLAS, MPS and the CPU allocator raise no specific type."""
    message = str(error)
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        marker in message for marker in ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    )
