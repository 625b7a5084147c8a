"""Times each SIMPLE descriptor on 600 random patches of a 640×480 photo, on one core, against the library LIRE.

python -m benchmarks.descriptors DIRECTORY
"""

import argparse
import statistics
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from benchmarks.reporting import get_cpu_name
from lookalike_core.block_config import LocalBlock, PatchDescriptor
from lookalike_vision.extractors.registry import load_extractor

# Measured with LIRE on one core of an Intel Xeon. The target is a fifth of each.
LIRE_MILLISECONDS: dict[PatchDescriptor, int] = {
    "scalable_color": 106,
    "color_layout": 77,
    "edge_histogram": 159,
    "cedd": 244,
    "fcth": 327,
    "jcd": 711,
    "opponent_histogram": 153,
    "auto_color_correlogram": 1774,
}
PHOTO_COUNT = 20


def measure_extraction_milliseconds(descriptor: PatchDescriptor, images: list[torch.Tensor]) -> float:
    """Return the median CPU time that `descriptor` takes on each of `images`, after its kernels are compiled."""
    extractor = load_extractor(LocalBlock(sampler="random", descriptor=descriptor), torch.device("cpu"))
    extractor.extract_descriptors(images[0])
    durations = []
    for image in images:
        start_time = time.process_time()
        extractor.extract_descriptors(image)
        durations.append(time.process_time() - start_time)
    return 1000 * statistics.median(durations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    paths = sorted(parser.parse_args().directory.glob("*.jpg"))
    if not paths:
        parser.error("DIRECTORY contains no .jpg files.")
    paths = paths[:: max(1, len(paths) // PHOTO_COUNT)][:PHOTO_COUNT]
    images = [torch.from_numpy(np.array(Image.open(path).convert("RGB").resize((640, 480))))[None] for path in paths]
    torch.set_num_threads(1)
    cv2.setNumThreads(1)

    print(f"One core of {get_cpu_name()}, median of {len(images)} photos. LIRE ran on an Intel Xeon.\n")
    print("| Descriptor | ms for 600 patches | LIRE | Times faster |\n|---|---|---|---|")
    for descriptor, lire_milliseconds in LIRE_MILLISECONDS.items():
        milliseconds = measure_extraction_milliseconds(descriptor, images)
        print(f"| {descriptor} | {milliseconds:.1f} | {lire_milliseconds} | {lire_milliseconds / milliseconds:.1f} |")


if __name__ == "__main__":
    main()
