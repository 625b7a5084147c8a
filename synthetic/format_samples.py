"""Sample files in every supported format, mode, bit depth and color profile.

`VARIANTS[name](photo)` returns the bytes of `photo` in the variant `name`.
"""

import struct
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from io import BytesIO
from typing import Any

import imagecodecs
import numpy as np
import pillow_heif
import tifffile
from numpy.typing import ArrayLike, DTypeLike
from PIL import Image, ImageCms, ImageDraw, ImageOps
from PIL.ExifTags import Base

TiffTags = dict[int, tuple[int, Sequence[int]]]
"""The TIFF field type and the values of each tag."""

# Red, green and blue in the D50 XYZ of ICC profiles, and the gamma.
COLOR_SPACES = {
    "display-p3": ([(0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)], 2.2),
    "adobe-rgb": ([(0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446)], 2.2),
    "prophoto": ([(0.7977, 0.2880, 0.0), (0.1352, 0.7119, 0.0), (0.0313, 0.0001, 0.8249)], 1.8),
}
CFA_PATTERN = 33422  # Pillow gives this name to another tag.
BYTE, ASCII, SHORT, LONG, SRATIONAL = 1, 2, 3, 4, 10  # TIFF field types.
PHOTOMETRIC_YCBCR, PHOTOMETRIC_CFA, COMPRESSION_OLD_JPEG, COMPRESSION_JPEG = 6, 32803, 6, 7  # TIFF tag values.
PSD_ICC_RESOURCE, PSD_EXIF_RESOURCE = 1039, 1058
# The transform from upright to stored pixels, for each EXIF orientation.
STORAGE_TRANSFORMS: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: partial(np.rot90, k=2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: partial(np.rot90, k=3),
}


def make_photo(width: int = 192, height: int = 128, seed: int = 0) -> Image.Image:
    """Return a smooth, colorful image without symmetry, determined by `seed`."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def make_logo(text: str, color: str) -> Image.Image:
    """Return antialiased `text` in `color` on a transparent background."""
    logo = Image.new("RGBA", (320, 200))
    ImageDraw.Draw(logo).text((160, 120), text, color, anchor="mm", font_size=84)
    return logo


def encode_image(image: Image.Image, format_name: str, **options: Any) -> bytes:
    """Return `image` as a file of `format_name`. `options` are Pillow's save options."""
    if format_name == "PSD":
        resources = {PSD_ICC_RESOURCE: options.get("icc_profile"), PSD_EXIF_RESOURCE: options.get("exif", b"")[6:]}
        return encode_psd(np.asarray(image), resources=resources)
    if format_name == "JXL":  # libjxl moves a JPEG's profile, orientation and EXIF to their own fields.
        return bytes(
            imagecodecs.jpegxl_encode_jpeg(encode_image(image, "JPEG", subsampling=0, **options), numthreads=1)
        )
    file = BytesIO()
    if format_name == "HEIF":
        pillow_heif.from_pillow(image).save(file, **{"quality": 90, **options})
    else:
        lossy = {"quality": 90} if format_name in ("JPEG", "MPO", "WEBP", "AVIF") else {}
        image.save(file, format_name, **{**lossy, **options})
    return file.getvalue()


def encode_with_orientation(photo: Image.Image, format_name: str, orientation: int) -> bytes:
    """Return a file that stores `photo` rotated or mirrored, with the EXIF `orientation` that makes it upright."""
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    transformed = Image.fromarray(STORAGE_TRANSFORMS[orientation](np.asarray(photo)))
    return encode_image(transformed, format_name, exif=exif.tobytes())


def build_icc_profile(color_space: str) -> bytes:
    """Return a matrix ICC profile for `color_space`, a key of COLOR_SPACES."""
    primaries, gamma = COLOR_SPACES[color_space]
    white_point = (0.9642, 1.0, 0.8249)  # D50

    def pack_fixed_point(numbers: Iterable[float]) -> bytes:
        return struct.pack(">3i", *(round(number * 65536) for number in numbers))

    points = zip((b"rXYZ", b"gXYZ", b"bXYZ", b"wtpt"), (*primaries, white_point), strict=True)
    tags = {name: b"XYZ \0\0\0\0" + pack_fixed_point(point) for name, point in points}
    tags |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), b"curv" + struct.pack(">IIHH", 0, 1, round(gamma * 256), 0))
    table, body = struct.pack(">I", len(tags)), b""
    for name, value in tags.items():  # The data follows a 128-byte header, the tag count and 12 bytes per tag.
        table += name + struct.pack(">II", 132 + 12 * len(tags) + len(body), len(value))
        body += value
    header = struct.pack(">I4xI12s12x4s28x", 128 + len(table + body), 0x02100000, b"mntrRGB XYZ ", b"acsp")
    return (header + pack_fixed_point(white_point)).ljust(128, b"\0") + table + body


def encode_with_profile(photo: Image.Image, format_name: str, color_space: str) -> bytes:
    profile = build_icc_profile(color_space)
    converted = ImageCms.profileToProfile(
        photo, ImageCms.createProfile("sRGB"), ImageCms.ImageCmsProfile(BytesIO(profile))
    )
    assert converted
    return encode_image(converted, format_name, icc_profile=profile)


def encode_high_depth_gray(photo: Image.Image, format_name: str, white_level: int, dtype: DTypeLike) -> bytes:
    return encode_image(
        Image.fromarray((np.asarray(photo.convert("L")) / 255 * white_level).astype(dtype)), format_name
    )


def encode_high_depth_color(
    photo: Image.Image, suffix: str, white_level: int, dtype: DTypeLike = np.uint16, options: Sequence[int] = ()
) -> bytes:
    import cv2  # Pillow writes color in 8 bits only.

    return cv2.imencode(suffix, (np.asarray(photo)[..., ::-1] / 255 * white_level).astype(dtype), options)[1].tobytes()


def encode_ycck(photo: Image.Image) -> bytes:
    """Return `photo` as a YCCK JPEG. Pillow writes only inverted CMYK, so the Adobe transform flag is patched."""
    channels = [ImageOps.invert(channel) for channel in ImageOps.invert(photo).convert("YCbCr").split()]
    data = bytearray(encode_image(Image.merge("CMYK", [*channels, Image.new("L", photo.size)]), "JPEG"))
    data[data.index(b"Adobe") + 11] = 2
    return bytes(data)


def encode_with_transparent_border(photo: Image.Image, format_name: str) -> bytes:
    """Return `photo` with a transparent border of four pixels, whose hidden colors are noise."""
    pixels = np.random.default_rng(0).integers(0, 256, (photo.height, photo.width, 4), dtype=np.uint8)
    pixels[..., 3] = 0
    pixels[4:-4, 4:-4] = np.asarray(photo.convert("RGBA"))[4:-4, 4:-4]
    return encode_image(Image.fromarray(pixels), format_name, exact=True)


def encode_two_frames(photo: Image.Image, format_name: str) -> bytes:
    return encode_image(photo, format_name, save_all=True, append_images=[ImageOps.invert(photo)])


def encode_dng(
    photo: Image.Image, preview: Image.Image | None = None, orientation: int = 1, compression: int = 1
) -> bytes:
    """Return a DNG with `photo` as its Bayer sensor data, and a JPEG of `preview` as its first IFD."""
    linear = (np.asarray(photo) / 255) ** 2.2 * 65535
    rows, columns = np.indices(linear.shape[:2])
    sensor = linear[rows, columns, rows % 2 + columns % 2].astype("<u2").tobytes()
    jpeg = encode_image(preview, "JPEG") if preview else b""
    data = bytearray(8) + sensor + jpeg + bytes(len(jpeg) % 2)

    def append_directory(tags: TiffTags) -> int:
        fields = b""
        for tag, (field_type, values) in sorted(tags.items()):
            format_code = {BYTE: "B", ASCII: "B", SHORT: "H", LONG: "I", SRATIONAL: "i"}[field_type]
            packed = struct.pack(f"<{len(values)}{format_code}", *values)
            fields += struct.pack("<HHI", tag, field_type, len(values) // (2 if field_type == SRATIONAL else 1))
            fields += packed.ljust(4, b"\0") if len(packed) <= 4 else struct.pack("<I", len(data))
            data.extend(packed + bytes(len(packed) % 2))
        start = len(data)
        data.extend(struct.pack("<H", len(tags)) + fields + bytes(4))
        return start

    def build_strip_tags(
        image: Image.Image,
        subfile_type: int,
        bit_depths: list[int],
        compression_code: int,
        photometric: int,
        start: int,
        length: int,
    ) -> TiffTags:
        return {
            Base.NewSubfileType: (LONG, [subfile_type]),
            Base.ImageWidth: (LONG, [image.width]),
            Base.ImageLength: (LONG, [image.height]),
            Base.BitsPerSample: (SHORT, bit_depths),
            Base.Compression: (SHORT, [compression_code]),
            Base.PhotometricInterpretation: (SHORT, [photometric]),
            Base.StripOffsets: (LONG, [start]),
            Base.SamplesPerPixel: (SHORT, [len(bit_depths)]),
            Base.RowsPerStrip: (LONG, [image.height]),
            Base.StripByteCounts: (LONG, [length]),
        }

    xyz_to_srgb = (32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570)
    camera_tags: TiffTags = {
        Base.Make: (ASCII, b"Acme\0"),
        Base.Model: (ASCII, b"One\0"),
        Base.Orientation: (SHORT, [orientation]),
        Base.DateTimeOriginal: (ASCII, b"2024:05:06 07:08:09\0"),
        Base.DNGVersion: (BYTE, [1, 4, 0, 0]),
        Base.ColorMatrix1: (SRATIONAL, [part for number in xyz_to_srgb for part in (number, 10000)]),
    }
    first_directory = build_strip_tags(photo, 0, [16], compression, PHOTOMETRIC_CFA, 8, len(sensor))
    first_directory |= {Base.CFARepeatPatternDim: (SHORT, [2, 2]), CFA_PATTERN: (BYTE, [0, 1, 1, 2])}
    if preview:
        jpeg_start = 8 + len(sensor)
        tags = build_strip_tags(preview, 1, [8, 8, 8], COMPRESSION_JPEG, PHOTOMETRIC_YCBCR, jpeg_start, len(jpeg))
        first_directory = tags | {Base.SubIFDs: (LONG, [append_directory(first_directory)])}
    data[:8] = b"II*\0" + struct.pack("<I", append_directory(first_directory | camera_tags))
    return bytes(data)


def scale_samples(image: Image.Image | np.ndarray, white_level: ArrayLike) -> np.ndarray:
    """Return the 8-bit `image` as 16-bit samples in which white is `white_level`, a number or one per channel."""
    return np.rint(np.asarray(image) / 255 * white_level).astype(np.uint16)


def stack_channels(*images: Image.Image) -> np.ndarray:
    return np.dstack([np.asarray(image) for image in images])


def encode_tiff(samples: np.ndarray, **options: Any) -> bytes:
    file = BytesIO()
    tifffile.imwrite(file, samples, **options)
    return file.getvalue()


def encode_psd(
    samples: np.ndarray,
    color_mode: int = 3,
    compressed: bool = True,
    version: int = 1,
    layer_count: int = 0,
    resources: Mapping[int, bytes | None] | None = None,
) -> bytes:
    """Return a Photoshop file whose merged image is `samples` (height, width, channels).

    `color_mode` is 1 for gray, 3 for RGB, 4 for CMYK or 9 for Lab. `version` is 1 for PSD or 2 for PSB.
    """
    height, width, channel_count = samples.shape
    header = struct.pack(
        ">4sH6xHIIHH4x", b"8BPS", version, channel_count, height, width, 8 * samples.itemsize, color_mode
    )
    blocks = b"".join(
        struct.pack(">4sH2xI", b"8BIM", resource_id, len(value)) + value + bytes(len(value) % 2)
        for resource_id, value in (resources or {}).items()
        if value
    )
    layers = (2).to_bytes(4 * version) + struct.pack(">h4x", layer_count) if layer_count else b""
    planes = np.moveaxis(samples, 2, 0).astype(samples.dtype.newbyteorder(">"))
    rows = [row.tobytes() for plane in planes for row in plane]
    if compressed:
        rows = [imagecodecs.packbits_encode(row) for row in rows]
        rows = [len(row).to_bytes(2 * version) for row in rows] + rows
    sections = len(blocks).to_bytes(4) + blocks + len(layers).to_bytes(4 * version) + layers
    return header + sections + int(compressed).to_bytes(2) + b"".join(rows)


def encode_cr2(photo: Image.Image) -> bytes:
    """Return a file in Canon's layout: a JPEG of `photo` as the first IFD, and sensor data at the end."""
    jpeg, sensor = encode_image(photo, "JPEG"), bytes(4 * photo.width * photo.height)

    def pack_directory(offset: int, byte_count: int, next_offset: int) -> bytes:
        tags = {
            Base.ImageWidth: photo.width,
            Base.ImageLength: photo.height,
            Base.BitsPerSample: 8,
            Base.Compression: COMPRESSION_OLD_JPEG,
            Base.StripOffsets: offset,
            Base.SamplesPerPixel: 3,
            Base.StripByteCounts: byte_count,
        }
        entries = b"".join(struct.pack("<HHII", tag, LONG, 1, value) for tag, value in tags.items())
        return struct.pack("<H", len(tags)) + entries + struct.pack("<I", next_offset)

    # The header has 16 bytes and each IFD has 90, so the second IFD starts at 106 and the JPEG at 196.
    directories = pack_directory(196, len(jpeg), 106) + pack_directory(196 + len(jpeg), len(sensor), 0)
    return b"II*\0" + struct.pack("<I4sI", 16, b"CR\2\0", 106) + directories + jpeg + sensor


def convert_to_linear(photo: Image.Image) -> np.ndarray:
    signal = np.asarray(photo) / 255
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def encode_bt2100(linear: np.ndarray, format_name: str, transfer: int) -> bytes:
    """Return `linear` sRGB light, with 1 at 203 nits, as an HDR file. `transfer` is 16 for PQ or 18 for HLG."""
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])  # BT.2087
    nits = 203 * linear @ to_bt2020.T
    if transfer == 16:  # The constants of both transfer functions are those of ITU-R BT.2100.
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        luminance = (nits / 1000 @ [0.2627, 0.6780, 0.0593])[..., np.newaxis].clip(1e-9)
        scene = nits / 1000 * luminance ** (-0.2 / 1.2)
        logarithmic = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)
    samples = np.rint(signal.clip(0, 1) * 65535).astype(np.uint16)
    if format_name == "AVIF":
        options: dict[str, Any] = {"bitspersample": 10, "primaries": 9, "transfer": transfer, "matrix": 9, "speed": 10}
        return bytes(imagecodecs.avif_encode(samples >> 6, 95, numthreads=1, **options))
    if format_name == "PNG":
        png, chunk = bytes(imagecodecs.png_encode(samples)), b"cICP" + bytes([9, transfer, 0, 1])
        ihdr_end = 33
        return png[:ihdr_end] + (4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) + png[ihdr_end:]
    file = BytesIO()
    options = {"color_primaries": 9, "transfer_characteristics": transfer, "matrix_coefficients": 9}
    pillow_heif.from_bytes("RGB;16", samples.shape[1::-1], samples.tobytes()).save(file, quality=95, **options)
    return file.getvalue()


def make_flat_webp(size: int) -> bytes:
    """Return a tiny lossless WebP of `size` x `size` pixels. One color takes no bits per pixel at any size."""
    data = bytearray(imagecodecs.webp_encode(np.zeros((16, 16, 3), np.uint8), lossless=True))
    data[21:25] = (size - 1 | size - 1 << 14).to_bytes(4, "little")  # The VP8L width and height, 14 bits each.
    return bytes(data)


VARIANTS: dict[str, Callable[[Image.Image], Any]] = {
    "plain.jpg": lambda photo: encode_image(photo, "JPEG"),
    "progressive.jpg": lambda photo: encode_image(photo, "JPEG", progressive=True),
    "stereo.mpo": lambda photo: encode_two_frames(photo, "MPO"),
    "plain.png": lambda photo: encode_image(photo, "PNG"),
    "png-named.jpg": lambda photo: encode_image(photo, "PNG"),
    "animated.png": lambda photo: encode_two_frames(photo, "PNG"),
    "plain.webp": lambda photo: encode_image(photo, "WEBP"),
    "animated.webp": lambda photo: encode_two_frames(photo, "WEBP"),
    "animated.gif": lambda photo: encode_two_frames(photo, "GIF"),
    "plain.bmp": lambda photo: encode_image(photo, "BMP"),
    "pages.tif": lambda photo: encode_two_frames(photo, "TIFF"),
    "lzw.tif": lambda photo: encode_image(photo, "TIFF", compression="tiff_lzw"),
    "jpeg.tif": lambda photo: encode_image(photo, "TIFF", compression="jpeg"),
    "plain.heic": lambda photo: encode_image(photo, "HEIF"),
    "plain.avif": lambda photo: encode_image(photo, "AVIF", speed=10),
    "plain.ppm": lambda photo: encode_image(photo, "PPM"),
    "plain.jp2": lambda photo: encode_image(photo, "JPEG2000"),
    "preview.dng": lambda photo: encode_dng(photo, preview=photo),
    "cmyk.jpg": lambda photo: encode_image(photo.convert("CMYK"), "JPEG"),
    "cmyk.tif": lambda photo: encode_image(photo.convert("CMYK"), "TIFF"),
    "ycck.jpg": encode_ycck,
    "lab.tif": lambda photo: encode_image(photo.convert("LAB"), "TIFF"),
    "palette.png": lambda photo: encode_image(photo.quantize(), "PNG"),
    "display-p3.jpg": lambda photo: encode_with_profile(photo, "JPEG", "display-p3"),
    "display-p3.heic": lambda photo: encode_with_profile(photo, "HEIF", "display-p3"),
    "adobe-rgb.png": lambda photo: encode_with_profile(photo, "PNG", "adobe-rgb"),
    "prophoto.tif": lambda photo: encode_with_profile(photo, "TIFF", "prophoto"),
    "broken-profile.jpg": lambda photo: encode_image(photo, "JPEG", icc_profile=build_icc_profile("prophoto")[:150]),
    "broken-exif.jpg": lambda photo: encode_image(photo, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0\xff\xff broken"),
    "broken-exif.png": lambda photo: encode_image(photo, "PNG", exif=b"Exif\0\0broken"),
    "broken-exif.webp": lambda photo: encode_image(photo, "WEBP", exif=b"Exif\0\0broken"),
    "16-bit.png": lambda photo: encode_high_depth_color(photo, ".png", 65535),
    "16-bit.tif": lambda photo: encode_high_depth_color(photo, ".tif", 65535),
    "12-in-16-bit.png": lambda photo: encode_high_depth_color(photo, ".png", 4095),
    "12-in-16-bit.tif": lambda photo: encode_high_depth_color(photo, ".tif", 4095),
    "10-in-16-bit-uncompressed.tif": lambda photo: encode_high_depth_color(
        photo, ".tif", 1023, options=(Base.Compression, 1)
    ),
    "float.tif": lambda photo: encode_high_depth_color(photo, ".tif", 1, np.float32, options=(Base.Compression, 1)),
    "transparent.png": lambda photo: encode_with_transparent_border(photo, "PNG"),
    "transparent.webp": lambda photo: encode_with_transparent_border(photo, "WEBP"),
    "12-in-16-bit-alpha.png": lambda photo: imagecodecs.png_encode(scale_samples(photo.convert("RGBA"), 4095)),
    "12-in-16-bit-alpha.tif": lambda photo: encode_tiff(scale_samples(photo.convert("RGBA"), 4095), photometric="rgb"),
    "12-in-16-bit-full-alpha.png": lambda photo: imagecodecs.png_encode(
        scale_samples(photo.convert("RGBA"), np.array([4095, 4095, 4095, 65535]))
    ),
    "12-in-16-bit-premultiplied.tif": lambda photo: encode_tiff(
        scale_samples(photo.convert("RGBA"), 4095), photometric="rgb", extrasamples=["assocalpha"], compression="lzw"
    ),
    "12-in-16-bit-planar.tif": lambda photo: encode_tiff(
        np.moveaxis(scale_samples(photo, 4095), 2, 0), photometric="rgb", planarconfig="separate", compression="zlib"
    ),
    "16-bit-planar.tif": lambda photo: encode_tiff(
        np.moveaxis(scale_samples(photo, 65535), 2, 0), photometric="rgb", planarconfig="separate"
    ),
    "12-in-16-bit.jp2": lambda photo: imagecodecs.jpeg2k_encode(scale_samples(photo, 4095)),
    # imagecodecs tags JPEG XL samples of more than 8 bits as linear.
    "12-in-16-bit.jxl": lambda photo: imagecodecs.jpegxl_encode(
        scale_samples(255 * convert_to_linear(photo), 4095), lossless=True, effort=1
    ),
    "float-lzw.tif": lambda photo: encode_high_depth_color(photo, ".tif", 1, np.float32, options=(Base.Compression, 5)),
    "float-predictor.tif": lambda photo: encode_high_depth_color(
        photo, ".tif", 1, np.float32, options=(Base.Compression, 8)
    ),
    "lossy.jxl": lambda photo: imagecodecs.jpegxl_encode(np.asarray(photo), distance=0.5, effort=3),
    "16-bit.jxl": lambda photo: imagecodecs.jpegxl_encode(
        scale_samples(255 * convert_to_linear(photo), 65535), lossless=True, effort=1
    ),
    "float.jxl": lambda photo: imagecodecs.jpegxl_encode(convert_to_linear(photo).astype(np.float32), effort=1),
    "animated.jxl": lambda photo: imagecodecs.jpegxl_encode(np.array([photo, ImageOps.invert(photo)]), effort=1),
    "adobe-rgb.jxl": lambda photo: encode_with_profile(photo, "JXL", "adobe-rgb"),
    "adobe-rgb.psd": lambda photo: encode_with_profile(photo, "PSD", "adobe-rgb"),
    "uncompressed.psd": lambda photo: encode_psd(np.asarray(photo), compressed=False),
    "large-document.psb": lambda photo: encode_psd(np.asarray(photo), version=2),
    "16-bit.psd": lambda photo: encode_psd(scale_samples(photo, 65535)),
    "32-bit.psd": lambda photo: encode_psd(convert_to_linear(photo).astype(np.float32)),
    "cmyk.psd": lambda photo: encode_psd(255 - np.asarray(photo.convert("CMYK")), color_mode=4),
    "lab.psd": lambda photo: encode_psd(stack_channels(*photo.convert("LAB").split()), color_mode=9),
    "saved-selection.psd": lambda photo: encode_psd(stack_channels(photo, photo.convert("L")), layer_count=1),
    "turned.jpg": lambda photo: encode_with_orientation(photo, "JPEG", 6),
    "grey.jpg": lambda photo: encode_image(photo.convert("L"), "JPEG"),
    "grey-alpha.png": lambda photo: encode_image(photo.convert("LA"), "PNG"),
    "grey-1-bit.tif": lambda photo: encode_image(photo.convert("1"), "TIFF", compression="group4"),
    "grey-16-bit.png": lambda photo: encode_high_depth_gray(photo, "PNG", 65535, np.uint16),
    "grey-16-bit-big-endian.tif": lambda photo: encode_high_depth_gray(photo, "TIFF", 65535, ">u2"),
    "grey-16-bit.pgm": lambda photo: encode_high_depth_gray(photo, "PPM", 65535, np.uint16),
    "grey-12-in-16-bit.tif": lambda photo: encode_high_depth_gray(photo, "TIFF", 4095, np.uint16),
    "grey-12-in-16-bit-alpha.png": lambda photo: imagecodecs.png_encode(scale_samples(photo.convert("LA"), 4095)),
    "grey-12-in-16-bit-alpha.tif": lambda photo: encode_tiff(
        scale_samples(photo.convert("LA"), 4095), photometric="minisblack", extrasamples=["unassalpha"]
    ),
    "grey-min-is-white.tif": lambda photo: encode_tiff(~np.asarray(photo.convert("L")), photometric="miniswhite"),
    "grey-16-bit-min-is-white.tif": lambda photo: encode_tiff(
        ~scale_samples(photo.convert("L"), 65535), photometric="miniswhite", compression="lzw"
    ),
    "grey-12-in-16-bit-min-is-white-big-endian.tif": lambda photo: encode_tiff(
        4095 - scale_samples(photo.convert("L"), 4095), photometric="miniswhite", byteorder=">"
    ),
    "grey-float-min-is-white.tif": lambda photo: encode_tiff(
        1 - np.asarray(photo.convert("L"), np.float32) / 255, photometric="miniswhite"
    ),
    "grey.jxl": lambda photo: imagecodecs.jpegxl_encode(np.asarray(photo.convert("L")), effort=1),
    "grey.psd": lambda photo: encode_psd(stack_channels(photo.convert("L")), color_mode=1),
    "grey-float.tif": lambda photo: encode_high_depth_gray(photo, "TIFF", 1, np.float32),
    "grey-float-255.tif": lambda photo: encode_high_depth_gray(photo, "TIFF", 255, np.float32),
}
"""Variants whose names start with "grey" have no color, and those with "transparent" a transparent border."""
