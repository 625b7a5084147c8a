"""Prints the peak memory of each image decoder beside the estimate that Lookalike reserves for it.

python -m benchmarks.decoding_memory [MEGAPIXELS [FORMAT ...]]
"""

import argparse

from synthetic.decoding_memory import ENCODERS, measure_decoding_memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("megapixels", nargs="?", type=float, default=24)
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=", ".join(ENCODERS))
    arguments = parser.parse_args()
    print(f"| Format | Estimate, MB | Peak RSS, MB | Bytes per pixel at {arguments.megapixels:g} megapixels |")
    print("|---|---|---|---|")
    for format_name in arguments.formats or ENCODERS:
        try:
            estimated_bytes, peak_bytes, pixel_count = measure_decoding_memory(format_name, arguments.megapixels)
        except RuntimeError as error:
            print(f"| {format_name} | {error} | | |", flush=True)
        else:
            cells = f"{estimated_bytes / 1e6:.0f} | {peak_bytes / 1e6:.0f} | {peak_bytes / pixel_count:.1f}"
            print(f"| {format_name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
