"""Parse the HTML directory listing (index page) of a web server."""

from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import unquote_to_bytes, urljoin, urlsplit


class _LinkParser(HTMLParser):
    """Collects the `href` of each link, and that of the first `<base>` element."""

    def __init__(self) -> None:
        super().__init__()
        self.base_url: str | None = None
        self.links: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        href = (dict(attrs).get("href") or "").strip()
        if href and tag in ("a", "area"):
            self.links.append(href)
        elif href and tag == "base":
            self.base_url = self.base_url or href


def list_children(html: str, page_url: str) -> list[bytes]:
    """Return the sorted, distinct links in `html` to direct children of `page_url`, relative to `page_url`.

    A directory link ends in a slash. A file link keeps its query, unless the page also has a link without the query.
    """
    parser = _LinkParser()
    parser.feed(html)
    parser.close()
    page = urlsplit(page_url)
    directory = _unquote_path(page.path.rpartition("/")[0])
    links_by_name: dict[bytes, bytes] = {}
    for link in sorted(parser.links, key=lambda link: ("?" in link, link)):  # Links without a query take precedence.
        with suppress(ValueError):  # Skips a malformed URL.
            target = urlsplit(urljoin(urljoin(page_url, parser.base_url or ""), link))
            parent, _, name = target.path.removesuffix("/").rpartition("/")
            if (target.hostname, _unquote_path(parent)) != (page.hostname, directory) or target.port != page.port:
                continue
            if _unquote_path(name).strip(b".") and "\0" not in link:
                suffix = "/" if target.path.endswith("/") else f"?{target.query}" if target.query else ""
                links_by_name.setdefault(_unquote_path(name) + b"/" * (suffix == "/"), _encode_text(name + suffix))
    return sorted(links_by_name.values())


def _encode_text(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _unquote_path(path: str) -> bytes:
    return unquote_to_bytes(_encode_text(path))
