"""Extracts the pooled features of any timm network: the input of its classifier."""

from pathlib import Path

import timm
import torch
from timm.models import PretrainedCfg
from torch import Tensor

from lookalike_core.block_config import NetworkBlock
from lookalike_core.errors import RecipeError
from lookalike_vision.backends.devices import get_fastest_dtype, is_out_of_memory
from lookalike_vision.extractors.base import Extractor
from lookalike_vision.extractors.weights import fetch_weights


class TimmNetwork(Extractor[NetworkBlock]):
    def __init__(self, block: NetworkBlock, device: torch.device, required_weights: str = "") -> None:
        super().__init__(block, device)
        config = _get_pretrained_config(block.network)
        weights_path, self.weights_hash = fetch_weights(str(config.hf_hub_id), required_weights)
        self.dtype = get_fastest_dtype(device)
        self.batch_size = 4 if device.type == "cpu" else 256
        self.mean, self.std = 255 * torch.tensor([config.mean, config.std], device=device)
        try:
            self.network = self._load_network(config, weights_path)
            blank_image = torch.zeros(1, block.side, block.side, 3, dtype=torch.uint8)
            self.dimension = self.extract_descriptors(blank_image).shape[2]
        except (RuntimeError, AssertionError, TypeError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            cause = str(error).partition("\n")[0].rstrip(".")
            raise RecipeError(
                f"The network {block.network} doesn't run at side = {block.side}: {cause}. "
                f"It was trained at side = {config.input_size[1]}: try that."
            ) from error

    def get_input_size(self, width: int, height: int) -> tuple[int, int]:
        return self.block.side, self.block.side

    def extract_descriptors(self, images: Tensor) -> Tensor:
        inputs = ((images.to(self.device) - self.mean) / self.std).to(self.dtype)
        return self.network(inputs.permute(0, 3, 1, 2)).float().flatten(1)[:, None]

    def _load_network(self, config: PretrainedCfg, weights_path: Path) -> torch.nn.Module:
        is_resized = config.fixed_input_size and self.block.side != config.input_size[1]
        network = timm.create_model(
            self.block.network,
            pretrained=True,
            pretrained_cfg_overlay={"file": str(weights_path), "custom_load": False},
            num_classes=0,
            img_size=self.block.side if is_resized else None,
        )
        return network.eval().requires_grad_(False).to(self.device, self.dtype).to(memory_format=torch.channels_last)


def _get_pretrained_config(name: str) -> PretrainedCfg:
    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # A known architecture with an unknown tag.
        config = None
    if config is None or not config.hf_hub_id:
        raise RecipeError(
            f"timm has no pretrained network {name!r}. Choose a name from "
            "`timm.list_models(pretrained=True)`, such as mobilenetv3_large_100.ra_in1k."
        )
    return config
