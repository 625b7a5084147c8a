"""Every supported format, mode, bit depth and color profile decodes to the expected pixels."""

from io import BytesIO

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from lookalike_core.errors import UnreadableImage
from lookalike_vision.decoding import decode
from synthetic.format_samples import (
    COLOR_SPACES,
    VARIANTS,
    build_icc_profile,
    encode_dng,
    encode_image,
    encode_with_profile,
    make_photo,
)
from tests.support.shared_data import get_shared_path
from tests.unit.decoding.pixel_difference import measure_difference
from tests.unit.imports import get_imported_modules

PHOTO = make_photo()
QUANTIZED_VARIANTS = ("animated.gif", "palette.png", "grey-1-bit.tif")
DNG_JPEG_XL_COMPRESSION = 52546


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", VARIANTS)
def test_variant_decodes_to_source_photo(name):
    expected = PHOTO.convert("L") if name.startswith("grey") else PHOTO
    if name.startswith("transparent"):
        expected = Image.new("RGB", PHOTO.size, "white")
        expected.paste(PHOTO.crop((4, 4, 188, 124)), (4, 4))
    decoded = decode(VARIANTS[name](PHOTO), 24)
    assert decoded.pixels.dtype == np.uint8
    assert (decoded.metadata.width, decoded.metadata.height) == PHOTO.size
    assert measure_difference(decoded.pixels, expected) < (5 if name in QUANTIZED_VARIANTS else 3)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("stereo.mpo", "JPEG"),
        ("png-named.jpg", "PNG"),
        ("plain.heic", "HEIF"),
        ("float.tif", "TIFF"),
        ("lossy.jxl", "JXL"),
        ("large-document.psb", "PSD"),
    ],
)
def test_format_is_detected_from_content(name, expected):
    assert decode(VARIANTS[name](PHOTO), 24).metadata.format == expected


@pytest.mark.parametrize("color_space", COLOR_SPACES)
def test_icc_profile_is_applied(color_space):
    data = encode_with_profile(PHOTO, "PNG", color_space)
    assert measure_difference(decode(data, 192).pixels, PHOTO) < 1
    assert measure_difference(np.asarray(Image.open(BytesIO(data))), PHOTO) > 4


def test_srgb_profile_skips_conversion(monkeypatch):
    data = encode_image(PHOTO, "PNG", icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    decode(data, 192)
    monkeypatch.delattr(ImageCms.ImageCmsTransform, "apply")
    assert np.array_equal(decode(data, 192).pixels, PHOTO)


def test_profile_for_other_mode_is_ignored():
    gray = PHOTO.convert("L")
    data = encode_image(gray, "JPEG", icc_profile=build_icc_profile("prophoto"))
    assert measure_difference(decode(data, 192).pixels, gray) < 1


@pytest.mark.parametrize(("mode", "format_name"), [("P", "GIF"), ("P", "PNG"), ("L", "PNG"), ("RGB", "PNG")])
def test_transparent_color_becomes_white(mode, format_name):
    data = encode_image(Image.new(mode, (8, 8)), format_name, transparency=(0, 0, 0) if mode == "RGB" else 0)
    assert (decode(data, 4).pixels == 255).all()


@pytest.mark.parametrize(("low", "high"), [(0, 8), (-1, 1), (0, 1e9), (-3000, 3000)])
def test_float_samples_of_any_range_keep_contrast(low, high):
    samples = np.linspace(low, high, 64 * 64, dtype=np.float32).reshape(64, 64)
    samples[0, :2] = np.nan, np.inf
    pixels = decode(encode_image(Image.fromarray(samples), "TIFF"), 64).pixels
    assert pixels[2:].mean(axis=(1, 2)) == pytest.approx(np.linspace(2, 253, 64)[2:], abs=2)


def test_highlight_does_not_darken_float_image():
    samples = np.asarray(PHOTO, dtype=np.float32) / 255
    samples[:2] = 500
    file = BytesIO()
    tifffile.imwrite(file, samples.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", compression="zlib")
    assert np.array_equal(decode(file.getvalue(), 192).pixels[2:], np.asarray(PHOTO)[2:])


def test_raw_uses_preview_pixels_and_sensor_size():
    preview = make_photo(96, 64, seed=1)
    decoded = decode(encode_dng(PHOTO, preview), 96)
    assert measure_difference(decoded.pixels, preview) < 3
    assert (decoded.metadata.width, decoded.metadata.height, decoded.metadata.format) == (192, 128, "RAW")
    assert (decoded.metadata.camera, decoded.metadata.taken_at.year) == ("Acme One", 2024)


@pytest.mark.parametrize("preview", [None, make_photo(24, 16, seed=1)])
def test_raw_without_usable_preview_is_demosaiced(preview):
    pixels = decode(encode_dng(PHOTO, preview), 96).pixels
    assert pixels.shape == (64, 96, 3)
    assert measure_difference(pixels, PHOTO) < 20


def test_raw_with_unsupported_sensor_data_uses_small_preview():
    preview = make_photo(24, 16, seed=1)
    assert decode(encode_dng(PHOTO, preview, compression=DNG_JPEG_XL_COMPRESSION), 96).pixels.shape == (16, 24, 3)


@pytest.mark.parametrize("format_name", ["EPS", "PDF", "ICO", "PCX", "TGA"])
def test_unsupported_format_is_rejected(format_name):
    with pytest.raises(UnreadableImage, match="not an image in a supported format"):
        decode(encode_image(PHOTO, format_name), 64)


def test_jpeg_decoding_imports_no_heavy_module():
    code = "from lookalike_vision.decoding import decode; decode(sys.stdin.buffer.read(), 64)"
    assert not {"torch", "cv2", "rawpy", "pillow_heif", "tifffile", "imagecodecs"} & get_imported_modules(
        code, encode_image(PHOTO, "JPEG")
    )


def test_real_samples_decode_upright():
    paths = [
        path
        for path in get_shared_path("data/formats").glob("*/*")
        if not ("LICENSE" in path.name or "README" in path.name)
    ]
    decoded_images = {path.name: decode(path.read_bytes(), 64) for path in paths}
    assert len(decoded_images) > 200
    for name, decoded in decoded_images.items():
        assert 5 < decoded.pixels.mean() < 254.9 or name.startswith("s0"), name  # PngSuite's s0* are 1 to 9 px wide.
    for prefix, upright_name, tolerance in [
        ("Landscape_", "Landscape_1.jpg", 3),
        ("Portrait_", "Portrait_1.jpg", 3),
        ("hopper_orientation", "hopper.png", 6),
        ("hopper.", "hopper.png", 6),
        ("rot", "rot0mir0.avif", 10),
    ]:
        variant_names = [name for name in decoded_images if name.startswith(prefix) and name != upright_name]
        assert variant_names, prefix
        for name in variant_names:
            assert (
                measure_difference(decoded_images[name].pixels, Image.fromarray(decoded_images[upright_name].pixels))
                < tolerance
            ), name
