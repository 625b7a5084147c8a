"""Linear layers for inference: floating point on any device, and int8 on x86."""

import torch
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, linear

from lookalike_vision.backends.devices import get_fastest_dtype
from lookalike_vision.backends.numba_kernels import quantize_rows
from lookalike_vision.backends.onednn import Int8Linear, Quantization, apply_linear, get_max_int8_weight

RANGE_HEADROOM = 1.3  # Photos slightly exceed the calibration range. More headroom costs precision.
MIGRATION_STRENGTH = 0.65  # The part of an input channel's range that moves to the weights (Xiao et al., SmoothQuant).
GELU_MINIMUM = -0.17  # The lowest value of the GELU function.


class FloatLinear:
    """Computes `inputs @ weight.T + bias` in the fastest floating-point type of `device`.

    A nonzero `norm_epsilon` adds a layer norm before the product, and `use_gelu` adds GELU after it.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor, device: torch.device, norm_epsilon: float = 0.0, use_gelu: bool = False
    ) -> None:
        self.dtype = get_fastest_dtype(device)
        self.weight, self.bias = weight.to(device, self.dtype), bias.to(device, self.dtype)
        self.norm_epsilon, self.use_gelu = norm_epsilon, use_gelu

    def __call__(self, inputs: Tensor) -> Tensor:
        multiply = apply_linear if self.dtype == torch.float32 else linear
        outputs = multiply(self.normalize_inputs(inputs).to(self.dtype), self.weight, self.bias)
        return gelu(outputs) if self.use_gelu else outputs

    def normalize_inputs(self, inputs: Tensor) -> Tensor:
        return layer_norm(inputs, inputs.shape[-1:], eps=self.norm_epsilon) if self.norm_epsilon else inputs


class QuantizedLinear:
    """A `FloatLinear` with int8 weights and uint8 inputs, at about twice the speed of bfloat16.

    Calibration fixes its scales, so an image's result does not depend on the other images of its batch.
    """

    def __init__(
        self,
        layer: FloatLinear,
        calibration_inputs: Tensor,
        output_dtype: torch.dtype,
        input_layer: "QuantizedLinear | None",
    ) -> None:
        """Quantize `layer` for the value range of `calibration_inputs`, with results of type `output_dtype`.

        `input_layer` is a layer with GELU that feeds only this one. It is switched to uint8 output, which this layer
        then reads without conversion.
        """
        weight, bias = layer.weight.float(), layer.bias.float()
        inputs = layer.normalize_inputs(calibration_inputs.flatten(0, -2).float())
        mean = inputs.mean(0)
        self.norm_epsilon, self.use_gelu = layer.norm_epsilon, layer.use_gelu
        self.output: torch.dtype | Quantization = output_dtype
        if input_layer:
            input_scale = (float(inputs.max()) * RANGE_HEADROOM - GELU_MINIMUM) / 255
            self.input_quantization = Quantization(input_scale, int(-GELU_MINIMUM / input_scale) + 1)
            input_layer.output = self.input_quantization
            integer_weight, weight_scales = _quantize_weight(weight)
            # The added term cancels the mean error of rounding the weights.
            self.bias = bias + (weight - integer_weight * weight_scales[:, None]) @ mean
        else:
            ranges = (inputs - mean).abs_().amax(0)
            ranges.clamp_(min=ranges.median())  # The calibration inputs may not have activated a channel.
            input_scales = ranges**MIGRATION_STRENGTH / weight.abs().amax(0).clamp_(1e-5) ** (1 - MIGRATION_STRENGTH)
            input_scales *= (ranges / input_scales).max() * RANGE_HEADROOM / 127
            self.input_quantization = Quantization(1.0, 128)
            # 128.5 is the zero point plus 0.5, because `quantize_rows` rounds down.
            self.input_gains, self.input_offsets = (1 / input_scales).numpy(), (128.5 - mean / input_scales).numpy()
            integer_weight, weight_scales = _quantize_weight(weight * input_scales)
            self.bias = bias + weight @ mean
        self._int8_linear = Int8Linear(integer_weight.char(), weight_scales)

    def __call__(self, inputs: Tensor) -> Tensor:
        if inputs.dtype != torch.uint8:
            rows = inputs.to(torch.float32, memory_format=torch.contiguous_format).flatten(0, -2).numpy()
            quantized_rows = quantize_rows(rows, self.input_gains, self.input_offsets, self.norm_epsilon)
            inputs = torch.from_numpy(quantized_rows).view(inputs.shape)
        return self._int8_linear(inputs, self.input_quantization, self.bias, self.output, self.use_gelu)


def _quantize_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return `weight` rounded to the int8 range, still as float32, and the scale of each of its rows."""
    scales = weight.abs().amax(1).clamp_(1e-12) / get_max_int8_weight()
    return (weight / scales[:, None]).round_(), scales
