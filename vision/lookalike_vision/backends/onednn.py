"""Every private PyTorch operator that Lookalike calls, and the check that decides whether to call them.

On x86, oneDNN's operators multiply float32 matrices faster than PyTorch's BLAS and provide int8 linear layers. They
are not public API, so any PyTorch release may remove or change them. `is_onednn_usable` therefore runs each of them
on a tiny input. If one is absent or wrong, the CPU uses the public API in float32.
"""

import logging
import os
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import gelu, linear

NO_PRIVATE_OPS_VARIABLE = "_LOOKALIKE_NO_PRIVATE_OPS"
"""For tests: the value 1 selects the public-API path of macOS and ARM on any machine."""
PRIVATE_OPS = (
    (torch.ops.onednn, "qlinear_prepack"),
    (torch.ops.onednn, "qlinear_pointwise"),
    (torch.ops.mkldnn, "_linear_pointwise"),
    (torch.ops.mkldnn, "_is_mkldnn_bf16_supported"),
)
"""The namespace and name of each private operator that this module calls."""

log = logging.getLogger(__name__)


class Quantization(NamedTuple):
    """The affine map `real = scale * (integer - zero_point)`. The default is the identity."""

    scale: float = 1.0
    zero_point: int = 0


class Int8Linear:
    """An int8 weight matrix in oneDNN's packed layout. Requires `is_onednn_usable`."""

    def __init__(self, weight: Tensor, scales: Tensor) -> None:
        """Pack the int8 `weight` (output_dimension, input_dimension), whose rows have the float32 `scales`."""
        self._packed_weight = torch.ops.onednn.qlinear_prepack(weight, None)
        self._scales = scales
        self._zero_points = torch.zeros(len(weight), dtype=torch.long)

    def __call__(
        self,
        inputs: Tensor,
        input_quantization: Quantization,
        bias: Tensor | None,
        output: torch.dtype | Quantization,
        use_gelu: bool = False,
    ) -> Tensor:
        """Return `inputs @ weight.T + bias` for the uint8 `inputs`, followed by GELU if `use_gelu` is set.

        `output` is either the floating-point type of the result, or the quantization of a uint8 result.
        """
        output_arguments = (*output, None) if isinstance(output, Quantization) else (1.0, 0, output)
        activation_arguments: tuple[str, list, str] = ("gelu", [], "none") if use_gelu else ("none", [], "")
        return torch.ops.onednn.qlinear_pointwise(
            inputs,
            *input_quantization,
            self._packed_weight,
            self._scales,
            self._zero_points,
            bias,
            *output_arguments,
            *activation_arguments,
        )


@cache
def is_onednn_usable(device: torch.device) -> bool:
    """Return True if `device` is an x86 CPU with at least AVX2, on which all of `PRIVATE_OPS` give correct results."""
    if (
        device.type != "cpu"
        or os.environ.get(NO_PRIVATE_OPS_VARIABLE) == "1"
        or not torch.backends.mkldnn.is_available()
        or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512")
    ):
        return False
    try:
        _check_private_operators()
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        log.warning(
            "The oneDNN operators of PyTorch %s failed their check, so encoding uses the slower public API: %s",
            torch.__version__,
            str(error).partition("\n")[0],
        )
        return False
    return True


def has_native_bfloat16(device: torch.device) -> bool:
    """Return True if `device` is a CPU on which oneDNN computes bfloat16 in hardware."""
    return is_onednn_usable(device) and _has_bfloat16_instructions()


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `inputs @ weight.T + bias` for float32 tensors on any device.

    On AMD CPUs, oneDNN takes less than half the time of PyTorch's BLAS.
    """
    if is_onednn_usable(inputs.device) and inputs.numel() and weight.numel():
        return _apply_onednn_linear(inputs, weight, bias)
    return linear(inputs, weight, bias)


@cache
def get_max_int8_weight() -> int:
    """Return the largest weight magnitude that `Int8Linear` multiplies without overflow.

    The result is 127, or 63 on a CPU without VNNI, where the sum of two products saturates at 16 bits.
    """
    size = 64
    layer = Int8Linear(torch.full((size, size), 127, dtype=torch.int8), torch.ones(size))
    sums = layer(torch.full((size, size), 255, dtype=torch.uint8), Quantization(), None, torch.float32)
    return 127 if sums[0, 0] == size * 255 * 127 else 63


def _apply_onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, bias, "none", [], "")


def _has_bfloat16_instructions() -> bool:
    # Both checks are needed: oneDNN's accepts emulation, and PyTorch's ignores a limit set by ONEDNN_MAX_CPU_ISA.
    return (
        torch.ops.mkldnn._is_mkldnn_bf16_supported()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.cpu.get_capabilities().get("avx512_bf16", False)
    )


def _check_private_operators() -> None:
    """Call each private operator in every mode that Lookalike uses, and raise unless it agrees with the public API."""
    # Small integers and power-of-two scales: every product is exact, and none saturates without VNNI.
    integer_inputs = torch.tensor([[[0, 3, 9, 4], [7, 1, 2, 8]]], dtype=torch.uint8)
    integer_weight = torch.tensor([[1, -2, 3, 0], [4, 1, -1, 2], [-3, 2, 0, 1]], dtype=torch.int8)
    scales, bias = torch.tensor([0.5, 0.25, 1.0]), torch.tensor([1.0, -2.0, 0.5])
    input_quantization, output_quantization = Quantization(0.5, 4), Quantization(0.125, 2)
    inputs = (integer_inputs.float() - input_quantization.zero_point) * input_quantization.scale
    weight = integer_weight * scales[:, None]
    expected = (inputs[..., None, :] * weight).sum(-1) + bias

    _require_close("_linear_pointwise", _apply_onednn_linear(inputs, weight, bias), expected)
    layer = Int8Linear(integer_weight, scales)
    for dtype in (torch.float32, torch.bfloat16) if _has_bfloat16_instructions() else (torch.float32,):
        _require_close("qlinear_pointwise", layer(integer_inputs, input_quantization, bias, dtype), expected.to(dtype))
    _require_close(
        "qlinear_pointwise with GELU",
        layer(integer_inputs, input_quantization, bias, output_quantization, use_gelu=True),
        (gelu(expected) / output_quantization.scale + output_quantization.zero_point).round().byte(),
        tolerance=1,  # One quantization step, for a different rounding of GELU.
    )


def _require_close(operator: str, actual: Tensor, expected: Tensor, tolerance: float = 1e-3) -> None:
    has_same_type = (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if not (has_same_type and (actual.float() - expected.float()).abs().max() <= tolerance):
        raise ValueError(f"{operator} returned {actual.dtype} {actual.tolist()}, expected {expected.tolist()}")
