"""DINOv2-S (Oquab et al.), implemented directly on timm's weights.

This module computes the same class token as timm, avoids the seconds of importing timm, and runs in int8 on x86.
"""

import math
from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import interpolate, layer_norm, scaled_dot_product_attention

from lookalike_core.block_config import NetworkBlock
from lookalike_vision.backends.linear_layers import FloatLinear, QuantizedLinear
from lookalike_vision.backends.numba_kernels import apply_softmax
from lookalike_vision.backends.onednn import is_onednn_usable
from lookalike_vision.extractors.base import Extractor
from lookalike_vision.extractors.weights import fetch_weights

PATCH_SIZE = 14
EMBEDDING_DIMENSION = 384
HEAD_DIMENSION = 64
LAYER_COUNT = 12
NORM_EPSILON = 1e-6
PIXEL_MEAN, PIXEL_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # The ImageNet statistics.
CALIBRATION_IMAGE_COUNT, CALIBRATION_IMAGE_SIZE = 4, 154
# If a GELU output exceeds this, uint8 would round its typical values, about 0.2, to zero.
MAX_QUANTIZED_ACTIVATION = 16.0
# Without register tokens, later layers turn some patches of a photo into outliers that calibration never produces.
QUANTIZED_LAYERS_WITHOUT_REGISTERS = 8
SIMD_LANES = 32  # bfloat16 values in an AVX-512 register.
CPU_BATCH_TOKENS, GPU_BATCH_TOKENS = 2048, 32_768  # Patch tokens per batch. On a CPU, half or twice as many is slower.

Linear = Callable[[Tensor], Tensor]


class DinoV2(Extractor[NetworkBlock]):
    dimension = EMBEDDING_DIMENSION

    def __init__(self, block: NetworkBlock, device: torch.device, required_weights: str = "") -> None:
        super().__init__(block, device)
        self.weights_path, self.weights_hash = fetch_weights(f"timm/{block.network}", required_weights)
        self.grid_size = block.side // PATCH_SIZE
        self.batch_size = max(1, (CPU_BATCH_TOKENS if device.type == "cpu" else GPU_BATCH_TOKENS) // self.grid_size**2)

    @cached_property
    def network(self) -> "Transformer":
        network = Transformer(load_file(self.weights_path), self.device)
        if is_onednn_usable(self.device):
            network.quantize_layers(_create_calibration_images())
        return network

    def get_input_size(self, width: int, height: int) -> tuple[int, int]:
        return self.grid_size * PATCH_SIZE, self.grid_size * PATCH_SIZE

    def extract_descriptors(self, images: Tensor) -> Tensor:
        return self.network(images.to(self.device))


class Transformer:
    """Maps square uint8 images (image_count, size, size, 3) to their class tokens (image_count, 1, 384)."""

    def __init__(self, tensors: dict[str, Tensor], device: torch.device) -> None:
        # Pixel normalization is folded into the patch embedding, except for subtracting the rounded mean.
        mean, std = 255 * torch.tensor([PIXEL_MEAN, PIXEL_STD]).repeat(1, PATCH_SIZE**2)
        kernel = tensors["patch_embed.proj.weight"].permute(0, 2, 3, 1).flatten(1) / std
        bias = tensors["patch_embed.proj.bias"] - kernel @ (mean - mean.round())
        self.patch_embedding = FloatLinear(kernel, bias, device)
        # Integer gray levels are exact in bfloat16.
        self.mean = mean.round().to(device, self.patch_embedding.dtype)
        self.layers = [TransformerLayer(tensors, index, device) for index in range(LAYER_COUNT)]
        self.gain, self.shift = (tensors[name].to(device, copy=True) for name in ("norm.weight", "norm.bias"))

        prefix, positions = tensors["cls_token"], tensors["pos_embed"]
        if "reg_token" in tensors:
            prefix = torch.cat([prefix, tensors["reg_token"]], dim=1)
        else:
            prefix, positions = prefix + positions[:, :1], positions[:, 1:]
        self.prefix_tokens = prefix.to(device)
        self.quantized_layer_count = LAYER_COUNT if "reg_token" in tensors else QUANTIZED_LAYERS_WITHOUT_REGISTERS
        self.trained_positions = positions.mT.unflatten(2, (math.isqrt(positions.shape[1]), -1)).contiguous()
        self.positions_by_grid_size: dict[int, Tensor] = {}

    def __call__(self, images: Tensor) -> Tensor:
        tokens = self._embed_patches(images)
        for layer in self.layers:
            tokens = layer(tokens)
        return layer_norm(tokens, (EMBEDDING_DIMENSION,), self.gain, self.shift, NORM_EPSILON)

    def quantize_layers(self, images: Tensor) -> None:
        """Convert the layers to int8, calibrated on `images`."""
        tokens = self._embed_patches(images)
        for layer in self.layers[: self.quantized_layer_count]:
            tokens = layer.quantize_linears(tokens)

    def _embed_patches(self, images: Tensor) -> Tensor:
        image_count, grid_size = len(images), images.shape[1] // PATCH_SIZE
        if grid_size not in self.positions_by_grid_size:
            positions = interpolate(self.trained_positions, (grid_size, grid_size), mode="bicubic", antialias=True)
            self.positions_by_grid_size[grid_size] = positions.flatten(2).mT.contiguous().to(images.device)
        grid = images.view(image_count, grid_size, PATCH_SIZE, grid_size, PATCH_SIZE * 3)
        patches = grid.transpose(2, 3).reshape(image_count, grid_size**2, -1)
        pixels = patches.float().to(self.mean.dtype).sub_(self.mean)
        patch_tokens = self.patch_embedding(pixels) + self.positions_by_grid_size[grid_size]
        return torch.cat([self.prefix_tokens.expand(image_count, -1, -1), patch_tokens], dim=1)


class TransformerLayer:
    """Self-attention followed by an MLP. The norms' affine terms and LayerScale are folded into the linear layers."""

    def __init__(self, tensors: dict[str, Tensor], index: int, device: torch.device) -> None:
        def get_parameters(name: str) -> tuple[Tensor, Tensor]:
            return tensors[f"blocks.{index}.{name}.weight"], tensors[f"blocks.{index}.{name}.bias"]

        def fold_norm(norm_name: str, name: str, use_gelu: bool = False) -> FloatLinear:
            (gain, shift), (weight, bias) = get_parameters(norm_name), get_parameters(name)
            return FloatLinear(weight * gain, bias + weight @ shift, device, NORM_EPSILON, use_gelu)

        def fold_layer_scale(scale_name: str, name: str) -> FloatLinear:
            gain, (weight, bias) = tensors[f"blocks.{index}.{scale_name}.gamma"], get_parameters(name)
            return FloatLinear(weight * gain[:, None], bias * gain, device)

        self.index = index
        self.linears: dict[str, Linear] = {
            "qkv": fold_norm("norm1", "attn.qkv"),
            "projection": fold_layer_scale("ls1", "attn.proj"),
            "expansion": fold_norm("norm2", "mlp.fc1", use_gelu=True),
            "contraction": fold_layer_scale("ls2", "mlp.fc2"),
        }

    def __call__(self, tokens: Tensor, recorded_inputs: dict[str, Tensor] | None = None) -> Tensor:
        """Update `tokens` in place. `recorded_inputs` receives a copy of the input of each linear layer, by name."""

        def run_linear(name: str, inputs: Tensor) -> Tensor:
            if recorded_inputs is not None:
                recorded_inputs[name] = inputs.clone()
            return self.linears[name](inputs)

        qkv = run_linear("qkv", tokens)
        if self.index == LAYER_COUNT - 1:  # Only the class token is read afterwards.
            tokens = tokens[:, :1]
        attended = _compute_attention(qkv.unflatten(2, (3, -1, HEAD_DIMENSION)).permute(2, 0, 3, 1, 4), tokens.shape[1])
        tokens += run_linear("projection", attended.transpose(1, 2).flatten(2))
        tokens += run_linear("contraction", run_linear("expansion", tokens))
        return tokens

    def quantize_linears(self, tokens: Tensor) -> Tensor:
        """Return this layer's output for the calibration `tokens`, and convert its linear layers to int8.

        A linear layer stays in floating point if int8 would save no time or lose too much precision.
        """
        recorded_inputs: dict[str, Tensor] = {}
        tokens = self(tokens, recorded_inputs)
        names = list(self.linears)
        if self.index == 0:
            names.remove("qkv")  # Quantizing the patch embeddings causes half of the largest errors.
        if self.index == LAYER_COUNT - 1:
            names = ["qkv"]  # The other linear layers process only the class token.
        elif recorded_inputs["contraction"].max() > MAX_QUANTIZED_ACTIVATION:
            names.remove("contraction")

        previous_layer = None
        for name in names:
            layer = self.linears[name]
            assert isinstance(layer, FloatLinear), "a layer is quantized only once"
            # The outputs of these two layers are added to the tokens, so they need the tokens' type.
            output_dtype = tokens.dtype if name in ("projection", "contraction") else layer.dtype
            input_layer = previous_layer if name == "contraction" else None
            previous_layer = QuantizedLinear(layer, recorded_inputs[name], output_dtype, input_layer)
            self.linears[name] = previous_layer
        return tokens


def _compute_attention(qkv: Tensor, query_count: int) -> Tensor:
    """Return the attention output of the first `query_count` tokens.

    `qkv` holds the queries, keys and values as (3, image_count, head_count, token_count, 64).
    """
    if not qkv.is_cpu or qkv.dtype != torch.bfloat16:
        queries, keys, values = qkv.contiguous()
        return scaled_dot_product_attention(queries[:, :, :query_count], keys, values)
    # For bfloat16 on a CPU, the fused kernel takes twice as long. Padding to whole SIMD registers makes the softmax
    # three times as fast.
    token_count = qkv.shape[3]
    padded = qkv.new_empty(*qkv.shape[:3], math.ceil(token_count / SIMD_LANES) * SIMD_LANES, HEAD_DIMENSION)
    padded[..., :token_count, :], padded[..., token_count:, :] = qkv, 0
    queries, keys, values = padded
    scores = (queries if query_count == token_count else queries[:, :, :query_count]) @ keys.mT
    apply_softmax(scores.view(torch.int16).flatten(0, 2).numpy(), token_count, HEAD_DIMENSION**-0.5)
    return (scores @ values)[:, :, :query_count]


def _create_calibration_images() -> Tensor:
    """Return images of overlapping random triangles of decreasing size.

    This dead-leaves model has the statistics of natural images, and favors no dataset.
    """
    rng = np.random.default_rng(0)
    images = np.zeros((CALIBRATION_IMAGE_COUNT, CALIBRATION_IMAGE_SIZE, CALIBRATION_IMAGE_SIZE, 3), np.uint8)
    for image in images:
        for rank in range(1, 300):
            color = (rng.uniform(0, 255) + rng.normal(0, 40, 3)).clip(0, 255)
            corners = CALIBRATION_IMAGE_SIZE * (rng.uniform(0, 1, 2) + rng.normal(0, rank**-0.7, (3, 2)))
            cv2.fillConvexPoly(image, corners.astype(np.int32), color.tolist(), cv2.LINE_AA)
    return torch.from_numpy(images)
