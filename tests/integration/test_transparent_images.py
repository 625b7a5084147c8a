"""Search with the default preset, on images with an alpha channel."""

from PIL import Image, ImageDraw

from synthetic.format_samples import encode_image, make_logo
from tests.support.image_factory import create_photo, write_photos

LOGOS = [(text, color) for text in ("ACME", "Orbit", "W & Co") for color in ("white", "black")]


def test_search_finds_logos_and_cutouts(collection, tmp_path):
    write_photos(tmp_path, range(4))
    for text, color in LOGOS:
        make_logo(text, color).save(tmp_path / f"{text}-{color}.png")
    cutout = create_photo(50).convert("RGBA")
    mask = Image.new("L", cutout.size)
    ImageDraw.Draw(mask).ellipse((20, 20, cutout.width - 20, cutout.height - 20), 255)
    cutout.putalpha(mask)
    cutout.save(tmp_path / "cutout.png")
    collection.index(tmp_path)

    for text, color in LOGOS:
        best, second = collection.search(encode_image(make_logo(text, color), "WEBP", lossless=True), k=2)
        assert best.path == str(tmp_path / f"{text}-{color}.png")
        assert best.distance < 0.1 < second.distance
    for background in ("white", "black"):
        flattened = Image.alpha_composite(Image.new("RGBA", cutout.size, background), cutout).convert("RGB")
        assert collection.search(flattened)[0].path == str(tmp_path / "cutout.png")
