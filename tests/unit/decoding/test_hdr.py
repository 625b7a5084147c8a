"""Conversion of HDR and wide-gamut files to sRGB."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from lookalike_vision.decoding import decode
from synthetic.format_samples import convert_to_linear, encode_bt2100, encode_image, encode_with_profile, make_photo
from tests.unit.decoding.pixel_difference import measure_difference

PHOTO = make_photo()
PQ, HLG, SRGB_TRANSFER, DISPLAY_P3_PRIMARIES = 16, 18, 13, 12  # Code points of ITU-T H.273.


@pytest.mark.parametrize("transfer", [PQ, HLG])
@pytest.mark.parametrize("format_name", ["HEIF", "AVIF", "PNG"])
def test_hdr_file_decodes_to_source_photo(format_name, transfer):
    assert (
        measure_difference(decode(encode_bt2100(convert_to_linear(PHOTO), format_name, transfer), 96).pixels, PHOTO) < 5
    )


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_highlights_above_reference_white_are_not_clipped(transfer):
    linear = np.array([0.18, 1, 2, 4.5])[np.newaxis, :, np.newaxis].repeat(3, axis=2)
    gray, white, highlight, peak = decode(encode_bt2100(linear, "PNG", transfer), 4).pixels[0, :, 1]
    assert gray == pytest.approx(118, abs=2)  # The sRGB level of 18% gray.
    assert 235 < white < highlight < peak


def test_display_p3_code_points_are_applied():
    p3_image = Image.frombytes(
        "RGB", PHOTO.size, Image.open(BytesIO(encode_with_profile(PHOTO, "PNG", "display-p3"))).tobytes()
    )
    data = encode_image(p3_image, "HEIF", color_primaries=DISPLAY_P3_PRIMARIES, transfer_characteristics=SRGB_TRANSFER)
    assert measure_difference(decode(data, 192).pixels, PHOTO) < 3 < measure_difference(np.asarray(p3_image), PHOTO)
