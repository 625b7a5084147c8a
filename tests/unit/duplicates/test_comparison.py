"""Which pairs of files are copies, and which file of a pair is the best.

A file is redundant if it derives from the other file and has nothing that the other file lacks. A republished image
is cropped, reduced, sharpened and has adjusted levels, as a website would serve it.
"""

import random
from itertools import combinations

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps, PngImagePlugin

from lookalike_vision.duplicates.comparison import compare_files, match_republished
from synthetic.derivations import (
    build_exif,
    draw_screenshot,
    draw_shirt,
    encode_file,
    load_rgb_image,
    open_file,
    republish_image,
)
from synthetic.format_samples import build_icc_profile, encode_with_orientation, make_logo
from tests.support.image_factory import create_photo, encode_jpeg, load_sample
from tests.support.shared_data import get_shared_path

PHOTO = ImageOps.contain(load_sample("coffee.png"), (372, 372))
ORIGINAL = encode_jpeg(PHOTO, quality=90)


def open_pair(*images):
    """Open `images`, each of which is a file's bytes, or a Pillow image that is encoded as PNG."""
    return [open_file(image if isinstance(image, bytes) else encode_file(image)) for image in images]


def compare_both_orders(first, second):
    """Return the comparison of `first` and `second`, and assert that it does not depend on their order."""
    files = open_pair(first, second)
    comparison = compare_files(*files)
    assert sorted(1 - index for index in compare_files(*files[::-1]).best_indices) == sorted(comparison.best_indices)
    return comparison


def find_best_indices(first, second):
    """Return (0,) if `first` is the best, (1,) if `second` is, both if equivalent, and () if they are not copies."""
    return compare_both_orders(first, second).best_indices


def is_republished(first, second):
    return match_republished(*open_pair(first, second)).is_republished


def draw_logo(side_count, color="white"):
    image = Image.new("RGBA", (400, 400), (255, 255, 255, 0))
    ImageDraw.Draw(image).regular_polygon((200, 200, 150), side_count, fill=color)
    return image.reduce(2)


def composite_on(image, color):
    return Image.alpha_composite(Image.new("RGBA", image.size, color), image).convert("RGB")


def encode_frames(frames, format_name):
    return encode_file(frames[0], format_name, save_all=True, append_images=frames[1:])


DERIVATIONS = {
    "enlarged": (lambda image: encode_jpeg(ImageOps.scale(image, 2), quality=30), "real detail"),
    "gray": (lambda image: encode_file(image.convert("L")), "color"),
    "mirrored": (lambda image: encode_jpeg(ImageOps.mirror(image), quality=95), "less loss"),
    "mirrored losslessly": (lambda image: encode_file(ImageOps.mirror(image)), "original encoding"),
    "low-quality JPEG as PNG": (lambda image: encode_file(load_rgb_image(encode_jpeg(image, quality=20))), "less loss"),
    "low-quality JPEG as high-quality JPEG": (
        lambda image: encode_jpeg(load_rgb_image(encode_jpeg(image, quality=20)), quality=98),
        "less loss",
    ),
    "cropped": (lambda image: encode_file(ImageOps.crop(image, (0, 0, 1, 0))), "uncropped"),
    "thumbnail": (lambda image: encode_jpeg(ImageOps.contain(image, (64, 64)), quality=70), "more detail"),
    "enlarged fourfold": (
        lambda image: encode_file(load_rgb_image(encode_jpeg(ImageOps.scale(image, 4), quality=50))),
        "real detail",
    ),
    "stretched": (lambda image: encode_jpeg(image.resize((224, 224))), "more detail"),
    "darkened": (lambda image: encode_jpeg(ImageEnhance.Brightness(image).enhance(0.8), quality=60), "less loss"),
    "palette": (lambda image: encode_file(image, "GIF"), "less loss"),
}


@pytest.mark.parametrize("name", DERIVATIONS)
def test_original_is_best_and_its_advantage_is_reported(name):
    derive, expected_advantage = DERIVATIONS[name]
    comparison = compare_both_orders(ORIGINAL, derive(load_rgb_image(ORIGINAL)))
    assert comparison.best_indices == (0,)
    assert expected_advantage in " ".join(comparison.advantages)


def test_lossless_original_is_preferred_to_low_quality_jpeg_saved_as_png():
    assert find_best_indices(PHOTO, load_rgb_image(encode_jpeg(PHOTO, quality=20))) == (0,)


def test_lossless_enlargement_is_redundant():
    enlarged = cv2.resize(np.asarray(PHOTO), None, fx=2, fy=2, interpolation=cv2.INTER_LANCZOS4)
    assert find_best_indices(PHOTO, Image.fromarray(enlarged)) == (0,)


def test_heic_with_exif_is_preferred_to_export_without_exif():
    pillow_heif.register_heif_opener()
    heic = encode_file(PHOTO, "HEIF", quality=60, exif=build_exif())
    comparison = compare_both_orders(heic, encode_jpeg(load_rgb_image(heic), quality=95))
    assert comparison.best_indices == (0,)
    assert "EXIF" in comparison.advantages


def test_exif_orientation_is_not_compared_as_metadata():
    rotated = encode_with_orientation(PHOTO, "JPEG", 6)
    assert find_best_indices(rotated, encode_jpeg(load_rgb_image(rotated), quality=50)) == (0,)


def test_file_with_unique_metadata_is_never_redundant():
    text = PngImagePlugin.PngInfo()
    text.add_text("parameters", "a cup of coffee")
    small, xmp = PHOTO.reduce(2), b'<x xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:subject>cup</dc:subject></x>'
    files = [
        encode_jpeg(small, exif=build_exif()),
        encode_jpeg(small, xmp=xmp),
        encode_jpeg(small, comment="Ada's"),
        encode_file(small, pnginfo=text),
    ]
    files += [
        encode_jpeg(small) + b"a motion photo's video" * 9,
        encode_jpeg(small, icc_profile=build_icc_profile("display-p3")),
    ]
    assert [find_best_indices(ORIGINAL, file) for file in files] == [()] * len(files)
    assert find_best_indices(ORIGINAL, encode_jpeg(PHOTO, quality=90, exif=build_exif())) == (1,)


def test_larger_heavily_compressed_file_is_not_copy():
    assert find_best_indices(encode_jpeg(PHOTO, quality=25), ImageOps.scale(PHOTO, 0.5, Image.Resampling.LANCZOS)) == ()


def test_16_bit_file_is_never_redundant():
    samples_16_bit = np.asarray(PHOTO.convert("L"), np.uint16) * 257
    assert find_best_indices(Image.fromarray(samples_16_bit), Image.fromarray(samples_16_bit ^ 1)) == ()
    assert find_best_indices(Image.fromarray(samples_16_bit), PHOTO.convert("L")) == (0,)


@pytest.mark.parametrize("format_name", ["TIFF", "GIF", "WEBP", "PNG"])
def test_files_with_different_frames_are_not_copies(format_name):
    black = Image.new("RGB", (240, 180))
    first, second = (encode_frames([black, create_photo(1), create_photo(seed)], format_name) for seed in (2, 3))
    assert find_best_indices(first, second) == find_best_indices(first, black) == ()
    assert find_best_indices(encode_frames([create_photo(1), create_photo(2)], format_name), create_photo(1)) == ()
    assert not is_republished(first, second)


def test_reduced_animation_is_copy():
    frames = [Image.new("RGB", (240, 180)), create_photo(1), create_photo(2)]
    assert find_best_indices(
        encode_frames(frames, "PNG"), encode_frames([image.reduce(2) for image in frames], "PNG")
    ) == (0,)


def test_images_with_different_alpha_are_not_copies():
    assert [find_best_indices(*map(draw_logo, side_counts)) for side_counts in [(3, 4), (4, 5), (12, 14)]] == [()] * 3
    assert find_best_indices(draw_logo(5), draw_logo(5, (255, 255, 255, 200))) == ()
    assert find_best_indices(draw_logo(5), draw_logo(5).resize((120, 120))) == (0,)
    assert find_best_indices(draw_logo(5), Image.new("RGB", (200, 200), "white")) == ()


@pytest.mark.parametrize("background", ["black", "white", "teal"])
def test_transparent_file_is_preferred_to_its_flattened_copy(background):
    cutout = PHOTO.resize((200, 200))
    cutout.putalpha(draw_logo(7).getchannel("A"))
    for image in (cutout, draw_logo(5, "orange")):
        comparison = compare_both_orders(image, encode_jpeg(composite_on(image, background)))
        assert comparison.best_indices == (0,)
        assert "transparency" in comparison.advantages


def test_drawings_in_different_colors_are_not_copies():
    colors = [(200, 30, 30), (20, 30, 90), (25, 25, 25), (30, 140, 60), (128, 128, 128)]
    shirts = [encode_jpeg(draw_shirt(color)) for color in colors]
    pairs = list(combinations(shirts, 2))
    assert not any(find_best_indices(*pair) or is_republished(*pair) for pair in pairs)
    assert find_best_indices(draw_shirt("red"), encode_jpeg(draw_shirt("red"), quality=35)) == (0,)


def test_slightly_recolored_large_object_is_not_copy():
    mask = ImageOps.invert(draw_shirt("black").convert("L")).resize(PHOTO.size)
    white, cream = (
        Image.composite(Image.new("RGB", PHOTO.size, color), PHOTO, mask)
        for color in [(200, 200, 200), (205, 199, 178)]
    )
    assert find_best_indices(encode_jpeg(white, quality=90), encode_jpeg(cream, quality=80)) == ()


def test_mirrored_or_rotated_symbol_is_not_copy():
    arrow = Image.new("RGBA", (128, 128))
    ImageDraw.Draw(arrow).polygon([(10, 54), (70, 54), (70, 30), (118, 64), (70, 98), (70, 74), (10, 74)], "black")
    assert find_best_indices(arrow, ImageOps.mirror(arrow)) == find_best_indices(arrow, arrow.rotate(90)) == ()


@pytest.mark.parametrize("color", ["black", "white", "gray", "red"])
def test_icon_is_preferred_to_its_smaller_sizes(color):
    for icon in (draw_logo(5, color), make_logo("Abc", color)):
        assert [find_best_indices(icon, ImageOps.scale(icon, scale)) for scale in (0.75, 0.25)] == [(0,), (0,)]


@pytest.mark.parametrize("quality", [60, 75, 95])
@pytest.mark.parametrize("scale", [0.8, 0.9, 0.95])
def test_slightly_reduced_jpeg_is_redundant(scale, quality):
    assert find_best_indices(
        ORIGINAL, encode_jpeg(ImageOps.scale(load_rgb_image(ORIGINAL), scale), quality=quality)
    ) == (0,)


def test_transparent_png_is_preferred_to_its_lossy_webp():
    image = PHOTO.copy()
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    assert find_best_indices(image, encode_file(image, "WEBP", quality=80)) == (0,)


def test_4k_screenshots_with_different_digit_are_not_copies():
    first, second = (draw_screenshot(1, amount, (3840, 2160), 12) for amount in ("4,380.00", "4,360.00"))
    files = [open_file(data) for data in (encode_file(first), encode_file(second), encode_jpeg(second, quality=60))]
    assert [compare_files(files[0], other).best_indices for other in files[1:]] == [(), ()]
    assert not match_republished(*files[:2]).is_republished


def test_changed_digit_is_detected_in_reduced_or_faint_document():
    first, second = (draw_screenshot(2, amount, (800, 500), 12) for amount in ("4,380.00", "4,360.00"))
    reduced_files = [encode_jpeg(ImageOps.scale(image, 0.6), quality=80) for image in (first, second)]
    assert [find_best_indices(first, file) for file in reduced_files] == [(0,), ()]
    pages = [Image.new("RGB", (300, 200), "white") for _ in range(2)]
    for page, text in zip(pages, ["380", "360"], strict=True):
        ImageDraw.Draw(page).text((100, 100), text, "#ddd")
    assert find_best_indices(*pages) == ()


def test_two_photos_of_same_scene_are_not_copies():
    stereo_pair = [load_sample(f"motorcycle_{side}.png") for side in ("left", "right")]
    tilted = ImageOps.crop(PHOTO.rotate(1, Image.Resampling.BICUBIC), 10)
    assert find_best_indices(*stereo_pair) == find_best_indices(PHOTO, tilted) == ()
    assert not is_republished(*stereo_pair)


def test_small_crop_is_not_copy():
    assert find_best_indices(PHOTO, PHOTO.crop((100, 60, 280, 190))) == ()


def test_republished_copy_is_redundant():
    assert find_best_indices(ORIGINAL, republish_image(load_rgb_image(ORIGINAL), random.Random(0)).data) == (0,)


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (300, 200)])
def test_flat_images_are_copies_only_in_same_color(size):
    def make_flat_image(color):
        return Image.new("RGB", size, color)

    assert find_best_indices(
        make_flat_image((90, 120, 160)), make_flat_image((90, 120, 160)).resize([2 * length for length in size])
    )
    assert not find_best_indices(make_flat_image((90, 120, 160)), make_flat_image((110, 140, 180)))
    assert not find_best_indices(make_flat_image((115, 115, 115)), make_flat_image((90, 120, 160)))
    assert not find_best_indices(make_flat_image((90, 120, 160)), Image.new("RGB", (500, 100), (90, 120, 160)))
    assert not find_best_indices(make_flat_image(PHOTO.resize((1, 1)).getpixel((0, 0))), PHOTO)


def test_different_faint_textures_are_not_copies():
    def make_paper_texture(seed):
        grain = np.random.default_rng(seed).normal(128, 4, (60, 80)).astype(np.uint8)
        return Image.fromarray(grain).resize((320, 240), Image.Resampling.BICUBIC)

    assert not find_best_indices(make_paper_texture(1), make_paper_texture(2))
    assert find_best_indices(make_paper_texture(1), ImageOps.scale(make_paper_texture(1), 0.75))


@pytest.mark.parametrize("quality", [30, 35, 40, 50])
def test_thumbnail_is_not_a_copy_of_a_wider_shot_of_a_flat_subject(quality):
    original, wider_shot = (get_shared_path(f"data/holidays/{name}.jpg") for name in ("110900", "110901"))
    thumbnail = encode_jpeg(Image.open(original).resize((211, 158), Image.Resampling.LANCZOS), quality=quality)
    assert compare_both_orders(original.read_bytes(), thumbnail).best_indices == (0,)
    assert compare_both_orders(wider_shot.read_bytes(), thumbnail).best_indices == ()
