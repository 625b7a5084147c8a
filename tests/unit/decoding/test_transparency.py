"""The background that transparent images are composited on."""

from itertools import combinations

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageDraw

from lookalike.reports.thumbnails import encode_thumbnail
from lookalike_core.box import Box
from lookalike_vision.decoding import decode
from synthetic.format_samples import encode_image, encode_psd, make_logo, make_photo
from tests.unit.decoding.pixel_difference import measure_difference

TEXTS = ("ACME", "Orbit", "W & Co")


def composite_on(image, color):
    return Image.alpha_composite(Image.new("RGBA", image.size, color), image)


def measure_contrast_fraction(pixels):
    """Return the fraction of `pixels` that differ by more than 32 levels from the top left pixel."""
    return (np.abs(pixels.astype(int) - pixels[0, 0]).max(axis=2) > 32).mean()


@pytest.mark.parametrize(
    "color", ["white", "#fafafa", "#e8e8e8", "ivory", "gray", "yellow", "navy", "black", "#ffffff50"]
)
def test_single_color_logos_differ_and_are_visible_in_thumbnails(color):
    decoded_images = [decode(encode_image(make_logo(text, color), "PNG"), 256) for text in TEXTS]
    for first, second in combinations(decoded_images, 2):
        assert (np.abs(first.pixels.astype(int) - second.pixels).max(axis=2) > 32).mean() > 0.05
    assert measure_contrast_fraction(decode(encode_thumbnail(decoded_images[0], 128), 128).pixels) > 0.05


@pytest.mark.parametrize("symbol_color", ["red", "black"])
def test_white_text_beside_colored_symbol_is_visible(symbol_color):
    logo = make_logo("ACME", "white")
    ImageDraw.Draw(logo).ellipse((130, 4, 190, 64), symbol_color)
    pixels = decode(encode_image(logo, "PNG"), 512).pixels
    assert measure_contrast_fraction(pixels[:68]) > 0.1
    assert measure_contrast_fraction(pixels[68:]) > 0.1


def encode_matted_psd(logo):
    return encode_psd(np.dstack([composite_on(logo, "white").convert("RGB"), logo.getchannel("A")]), layer_count=-1)


ENCODERS = {
    "WEBP": lambda logo: encode_image(logo, "WEBP"),
    "AVIF": lambda logo: encode_image(logo, "AVIF", speed=10),
    "TIFF": lambda logo: encode_image(logo, "TIFF"),
    "LA": lambda logo: encode_image(logo.convert("LA"), "PNG"),
    "palette": lambda logo: encode_image(logo.quantize(), "PNG"),
    "JXL": lambda logo: imagecodecs.jpegxl_encode(np.asarray(logo), lossless=True, effort=1),
    "PSD": encode_matted_psd,
}


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize(("color", "background"), [("white", "black"), ("#404040", "white")])
def test_every_format_gets_contrasting_background(name, color, background):
    logo = make_logo("ACME", color)
    assert measure_difference(decode(ENCODERS[name](logo), 512).pixels, composite_on(logo, background)) < 1


def test_crop_uses_background_of_whole_image():
    data = encode_image(make_logo("ACME", "white"), "PNG")
    assert (decode(data, 64, Box(0, 0, 8, 8)).pixels == 0).all()


@pytest.mark.parametrize("is_white_product", [False, True])
def test_cutout_with_white_fringe_is_composited_on_white(is_white_product):
    cutout = make_photo(600, 400)
    if is_white_product:
        cutout = cutout.convert("L").point(lambda level: 200 + level // 6).convert("RGB")
    ImageDraw.Draw(cutout).ellipse((50, 50, 550, 350), outline="white", width=2)
    mask = Image.new("L", cutout.size)
    ImageDraw.Draw(mask).ellipse((50, 50, 550, 350), 255)
    cutout.putalpha(mask)
    assert measure_difference(decode(encode_image(cutout, "PNG"), 600).pixels, composite_on(cutout, "white")) == 0
