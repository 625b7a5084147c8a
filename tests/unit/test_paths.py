import itertools

from lookalike_core.paths import encode_path


def test_encode_path_is_injective():
    parts = [b"\xe9", b"\\", b"xe9", b"x5c", b"\xc3", b"\xa9", b"a"]
    paths = {
        b"".join(selected_parts) for length in range(6) for selected_parts in itertools.product(parts, repeat=length)
    }
    assert len({encode_path(path) for path in paths}) == len(paths)


def test_encode_path_keeps_ordinary_backslashes():
    assert [encode_path(path) for path in ("a\\b\\xyz é", b"caf\xe9")] == ["a\\b\\xyz é", r"caf\xe9"]
