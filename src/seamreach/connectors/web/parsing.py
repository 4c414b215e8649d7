"""Turns downloaded bytes into a feed's items or a page's text. It runs in a worker process, and fetches nothing."""

import codecs
import io
import pickle
import re
import sys
import time
from contextlib import suppress
from typing import Any

_BOMS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32",
         codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}  # fmt: skip
_DECLARATION = re.compile(rb"""<(?:\?xml[^>]{0,200}encoding|meta[^>]{0,200}charset)\s*=\s*["']?([\w.:-]+)""", re.I)
# On the web, these labels mean a wider encoding than the one they name.
_WIDER = {"gb2312": "gb18030", "gbk": "gb18030", "big5": "cp950", "shift_jis": "cp932", "euc_kr": "cp949",
          "iso8859-1": "cp1252", "ascii": "cp1252", "iso8859-9": "cp1254", "tis-620": "cp874"}  # fmt: skip
_LABELS = {"windows-31j": "cp932", "windows-874": "cp874", "windows-949": "cp949", "iso-8859-8-i": "iso8859-8"}
_HEAD_BYTES = 16_384
MAX_MEMORY_BYTES = 2**30


class Unreadable(Exception):
    """Its message completes "That address …"."""


def read_feed(url: str, content_type: str, charset: str | None, body: bytes) -> dict[str, Any]:
    import feedparser  # type: ignore[import-untyped]

    # Always a stream: feedparser takes a string, and even bytes, for a URL or a file name.
    stream = io.BytesIO(_decode(body, charset).lstrip().encode(errors="replace"))
    headers = {"content-type": "application/xml; charset=utf-8", "content-location": url}
    parsed = feedparser.parse(stream, response_headers=headers)
    if not parsed.get("version") and not parsed.entries:
        raise Unreadable("holds no RSS or Atom feed. Read it as a page")
    return {"title": _plain(parsed.feed.get("title_detail")), "items": [_item(entry) for entry in parsed.entries]}


def read_page(url: str, content_type: str, charset: str | None, body: bytes) -> dict[str, Any]:
    import trafilatura

    text = _decode(body, charset)
    if "\x00" in text[:1024]:
        raise Unreadable("holds binary data, which is no page")
    if "html" not in content_type and not re.match(r"\s*<(!doctype html|html)", text, re.I):
        return {"title": "", "text": text}
    from lxml import html  # type: ignore[import-untyped]

    parser = html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, no_network=True)
    tree = html.document_fromstring(text.encode(errors="replace").strip() or b"<p>", parser=parser)
    title = " ".join((tree.findtext(".//title") or "").split())
    # The extractor finds no article in a short notice or a list, and then all the visible text serves.
    readable = trafilatura.extract(tree, url=url, include_comments=False) or trafilatura.html2txt(tree)
    return {"title": title, "text": readable}


def _item(entry: Any) -> dict[str, Any]:
    link = entry.get("link") or ""
    when = dict.get(entry, "published_parsed") or dict.get(entry, "updated_parsed")
    summary = entry.get("summary_detail") or next(iter(entry.get("content", ())), None)
    return {
        "id": entry.get("id") or link or None,
        "title": _plain(entry.get("title_detail")),
        "link": link if link.lower().startswith(("http://", "https://")) else None,
        "published": time.strftime("%Y-%m-%dT%H:%M:%SZ", when) if when else None,
        "author": entry.get("author"),
        "summary": _plain(summary),
    }


def _plain(detail: Any) -> str:
    from html import unescape

    text = detail.get("value", "") if detail else ""
    if text and "html" in detail.get("type", ""):  # feedparser has rewritten it, so each < starts a tag
        text = unescape(re.sub(r"<[^<>]*>", "", re.sub(r"<(?=/?(p|br|div|li|t[dh]|h\d)\b)", " <", text)))
    return " ".join(text.split())


def _decode(body: bytes, charset: str | None) -> str:
    """In the order of browsers: the byte order mark, the header, and then the document's own declaration."""
    marked = next((name for mark, name in _BOMS.items() if body.startswith(mark)), None)
    declared = _DECLARATION.search(body, 0, _HEAD_BYTES)
    own = declared[1].decode().lower().replace("utf-16", "utf-8") if declared else None  # it was legible as ASCII
    for label in filter(None, (marked, charset, own)):
        with suppress(LookupError, ValueError):
            name = codecs.lookup(_LABELS.get(label.lower(), label.lower().removeprefix("x-"))).name
            return body.decode(_WIDER.get(name, name), errors="replace")
    from trafilatura.utils import detect_encoding

    return body.decode(next(iter(detect_encoding(body)), "utf-8"), errors="replace")


def _serve() -> None:
    """Answers pickled requests with a length and JSON, until its input closes."""
    import json

    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    requests, answers, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    while requests.peek(1):  # type: ignore[union-attr,attr-defined,unused-ignore]
        kind, *document = pickle.load(requests)
        try:
            result = (read_feed if kind == "feed" else read_page)(*document)
        except Unreadable as error:
            result = {"problem": str(error)}
        except Exception as error:
            result = {"problem": f"holds a document that cannot be parsed ({type(error).__name__})"}
        answer = json.dumps(result, ensure_ascii=False).encode(errors="replace")
        answers.write(len(answer).to_bytes(4) + answer)
        answers.flush()


if __name__ == "__main__":
    _serve()
