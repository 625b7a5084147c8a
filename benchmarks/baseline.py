"""The baseline of the benchmarks: a pretrained timm network that embeds a directory through a DataLoader.

    python benchmarks/baseline.py DIRECTORY OUTPUT.npz [--recipe usual|tuned|light] [--device cpu|cuda]

Recipes, all at 224 x 224 pixels:
  usual   DINOv2-S in float32, on fully decoded images.
  tuned   DINOv2-S in bfloat16 if the device supports it natively, on JPEGs decoded at a reduced scale.
  light   MobileNetV3-Large in float32, on fully decoded images.

OUTPUT.npz receives the arrays `names` (file names) and `vectors` (unit length). There is no database and no index.
Standard output receives a JSON object with `images` and `images_per_second`, which excludes loading the network.
This script does not import Lookalike.
"""

import argparse
import json
import os
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageOps
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, default_collate
from torchvision.transforms.functional import normalize, to_tensor

INPUT_SIZE = 224
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
BATCH_SIZE_BY_DEVICE = {"cpu": 16, "cuda": 128}

Sample = tuple[str, Tensor]
"""A file name and its network input (3, INPUT_SIZE, INPUT_SIZE)."""


@dataclass(frozen=True)
class BaselineRecipe:
    network_name: str
    use_bfloat16: bool = False
    use_reduced_decoding: bool = False


DINOV2_SMALL = "vit_small_patch14_dinov2.lvd142m"
RECIPES = {
    "usual": BaselineRecipe(DINOV2_SMALL),
    "tuned": BaselineRecipe(DINOV2_SMALL, use_bfloat16=True, use_reduced_decoding=True),
    "light": BaselineRecipe("mobilenetv3_large_100.ra_in1k"),
}


@dataclass
class ImageFiles(Dataset):
    """Decodes `paths`. A file that Pillow cannot decode is reported on standard error, and gives None."""

    paths: list[Path]
    use_reduced_decoding: bool

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Sample | None:
        path = self.paths[index]
        try:
            with Image.open(path) as source:
                if self.use_reduced_decoding:
                    source.draft("RGB", (INPUT_SIZE, INPUT_SIZE))
                upright = ImageOps.exif_transpose(source).convert("RGB")
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            print(f"Skipped {path}: {error}", file=sys.stderr)
            return None
        resized = upright.resize((INPUT_SIZE, INPUT_SIZE), Image.Resampling.BILINEAR)
        return path.name, normalize(to_tensor(resized), IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)


def collate_samples(samples: list[Sample | None]) -> list | None:
    """Return the names and the stacked inputs of `samples`, or None if no file of the batch was decoded."""
    decoded_samples = [sample for sample in samples if sample]
    return default_collate(decoded_samples) if decoded_samples else None


def select_dtype(recipe: BaselineRecipe, device: str) -> torch.dtype:
    """Return bfloat16 if `recipe` asks for it and `device` has native support: emulation is slower than float32."""
    is_supported = device == "cuda" or torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if recipe.use_bfloat16 and is_supported else torch.float32


def load_network(network_name: str, device: str, dtype: torch.dtype) -> nn.Module:
    # A vision transformer resamples its position embeddings to the input size. A convolutional network has none.
    size_option: dict = {"img_size": INPUT_SIZE} if network_name.startswith("vit_") else {}
    network = timm.create_model(network_name, pretrained=True, num_classes=0, **size_option)
    return network.to(device, dtype).eval()


@torch.inference_mode()
def embed_directory(directory: Path, output_path: Path, recipe: BaselineRecipe, device: str, batch_size: int) -> None:
    """Embed the JPEG and PNG files under `directory`, save the vectors to `output_path`, and print the rate."""
    is_gpu, dtype = device == "cuda", select_dtype(recipe, device)
    network = load_network(recipe.network_name, device, dtype)
    if is_gpu:  # Keeps the initialization of CUDA out of the rate.
        network(torch.zeros(batch_size, 3, INPUT_SIZE, INPUT_SIZE, device=device, dtype=dtype)).cpu()
    paths = sorted(path for path in directory.rglob("*") if path.name.lower().endswith(IMAGE_SUFFIXES))
    loader = DataLoader(
        ImageFiles(paths, recipe.use_reduced_decoding),
        batch_size,
        # On a CPU the network needs the cores. On a GPU, decoding is the bottleneck.
        num_workers=len(os.sched_getaffinity(0)) if is_gpu else 1,
        collate_fn=collate_samples,
        pin_memory=is_gpu,
    )

    start_time = time.perf_counter()
    names: list[str] = []
    outputs = []
    for batch_names, inputs in filter(None, loader):
        names += batch_names
        outputs.append(network(inputs.to(device, non_blocking=True).to(dtype)))
    if not names:
        sys.exit(f"{directory} contains no readable JPEG or PNG file.")
    embeddings = torch.cat(outputs).float().cpu()
    elapsed_seconds = time.perf_counter() - start_time

    np.savez(output_path, names=names, vectors=nn.functional.normalize(embeddings, dim=1).numpy())
    print(json.dumps({"images": len(names), "images_per_second": len(names) / elapsed_seconds}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--recipe", choices=RECIPES, default="usual")
    parser.add_argument("--device", choices=BATCH_SIZE_BY_DEVICE, default="cpu")
    parser.add_argument("--batch-size", type=int, help="by default 16 on a CPU and 128 on a GPU")
    parser.add_argument("--network", help="a timm model that replaces the network of the recipe")
    arguments = parser.parse_args()
    recipe = RECIPES[arguments.recipe]
    recipe = replace(recipe, network_name=arguments.network or recipe.network_name)
    batch_size = arguments.batch_size or BATCH_SIZE_BY_DEVICE[arguments.device]
    embed_directory(arguments.directory, arguments.output, recipe, arguments.device, batch_size)


if __name__ == "__main__":
    main()
