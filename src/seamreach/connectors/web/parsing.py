"""Turns downloaded bytes into a feed's items or a page's text. It runs in a worker process, and fetches nothing."""

import codecs
import io
import pickle
import re
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from seamreach.connectors.documents import codec_of, is_cut, is_html, xml_is_cut

_BOMS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32",
         codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}  # fmt: skip
_DECLARATION = re.compile(rb"""<(?:\?xml[^>]{0,200}encoding|meta[^>]{0,200}charset)\s*=\s*["']?([\w.:-]+)""", re.I)
_HEAD_BYTES = 16_384
MAX_MEMORY_BYTES = 2**30

# Hours east of UTC. A name in common use for several offsets, such as IST or AST, is left out.
_OFFSETS = {name: hours for hours, names in {
    -10: "HST", -9: "AKST HDT", -8: "PST AKDT", -7: "MST PDT", -6: "CST MDT", -5: "EST CDT COT PET",
    -4: "EDT BOT CLT VET", -3.5: "NST", -3: "ADT ART BRT CLST UYT", -2.5: "NDT", -2: "BRST", 0: "Z UT UTC GMT WET",
    1: "BST CET MET MEZ WAT WEST", 2: "CAT CEST EET MEST MESZ SAST", 3: "EAT EEST IDT MSK TRT", 3.5: "IRST", 4: "MSD",
    4.5: "AFT", 5: "PKT UZT", 5.75: "NPT", 6.5: "MMT", 7: "ICT WIB", 8: "AWST HKT MYT PHT SGT WITA", 9: "JST KST WIT",
    9.5: "ACST", 10: "AEST CHST PGT", 10.5: "ACDT", 11: "AEDT", 12: "FJT NZST", 13: "NZDT",
}.items() for name in names.split()}  # fmt: skip
_REGIONS = {"ET": "America/New_York", "CT": "America/Chicago", "MT": "America/Denver", "PT": "America/Los_Angeles"}
_CLOCK = re.compile(r"(?P<local>.*?\d:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m\b)?) ?(?P<zone>.*?)(?P<year> \d{4})?", re.I)
_OFFSET = re.compile(r"(?:GMT|UTC?)? ?([+-])(\d\d?):?(\d\d)?(?:[ [].*)?", re.I)


class UnreadableError(Exception):
    """The document cannot be read as what was asked for. The message completes "That address …"."""


class CutShortError(Exception):
    """The document breaks off before its end."""


def read_feed(url: str, content_type: str, charset: str | None, body: bytes, is_framed: bool) -> dict[str, Any]:
    import feedparser  # type: ignore[import-untyped]

    text = _decode(body, charset, is_markup=True).lstrip()
    # Always a stream: feedparser takes a string, and even bytes, for a URL or a file name.
    stream = io.BytesIO(text.encode(errors="replace"))
    headers = {"content-type": "application/xml; charset=utf-8", "content-location": url}
    parsed = feedparser.parse(stream, response_headers=headers)
    is_feed = parsed.get("version") or parsed.entries
    if (parsed.bozo if is_feed else not is_framed) and xml_is_cut(text):
        raise CutShortError
    if not is_feed:
        raise UnreadableError("holds no RSS or Atom feed. Read it as a page")
    title = _plain(parsed.feed.get("title_detail"))
    is_chinese = parsed.feed.get("language", "").lower().startswith("zh") or bool(re.search("[\u4e00-\u9fff]", title))
    return {"title": title, "items": [_item(entry, is_chinese) for entry in parsed.entries]}


def read_page(url: str, content_type: str, charset: str | None, body: bytes, is_framed: bool) -> dict[str, Any]:
    import trafilatura

    text = _decode(body, charset, is_markup=content_type != "text/plain" and "json" not in content_type)
    if "\x00" in text[:1024]:
        raise UnreadableError("holds binary data, which is no page")
    may_stop_in_a_character = not is_framed and (not text or text.endswith("\ufffd"))
    if may_stop_in_a_character or is_cut(text, content_type, is_framed=is_framed):
        raise CutShortError
    if not is_html(text, content_type):
        return {"title": "", "text": text}
    from lxml import html  # type: ignore[import-untyped]

    parser = html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, no_network=True, huge_tree=True)
    tree = html.document_fromstring(text.encode(errors="replace").strip() or b"<p>", parser=parser)
    if any(error.type_name == "ERR_RESOURCE_LIMIT" for error in parser.error_log):  # the parser drops the rest
        raise UnreadableError("holds a page whose elements are nested too deeply to read")
    title = " ".join((tree.findtext(".//title") or "").split())
    # The extractor finds no article in a short notice or a list, and then all the visible text serves.
    readable = trafilatura.extract(tree, url=url, include_comments=False) or trafilatura.html2txt(tree)
    return {"title": title, "text": readable}


def _item(entry: Any, is_chinese: bool) -> dict[str, Any]:
    link = entry.get("link") or ""
    dates = [text for key in ("published", "updated") if (text := dict.get(entry, key))]
    when = next(filter(None, (_in_utc(text, is_chinese) for text in dates)), None)
    summary = entry.get("summary_detail") or next(iter(entry.get("content", ())), None)
    return {
        "id": entry.get("id") or link or None,
        "title": _plain(entry.get("title_detail")),
        "link": link if link.lower().startswith(("http://", "https://")) else None,
        "published": when,
        **({"published_text": dates[0][:100]} if dates and not when else {}),
        "author": entry.get("author"),
        "summary": _plain(summary),
    }


def _in_utc(text: str, is_chinese: bool) -> str | None:
    """A date in UTC, or None unless its day and zone are certain. feedparser would take an unknown zone for UTC."""
    from dateutil.parser import parse  # type: ignore[import-untyped]

    text = re.sub(r"^[^\W\d]+\.?, ?", "", " ".join(text[:100].split()))  # the weekday, in any language
    local, zone = text, None
    if clock := _CLOCK.fullmatch(text):
        local, zone = clock["local"] + (clock["year"] or ""), _zone(clock["zone"], is_chinese)
    if re.match(r"\d\d?[/.-]\d", local):  # the day or the month may come first
        return None
    with suppress(ValueError, OverflowError):
        moment = parse(local, default=datetime.min)
        if not clock:  # a day alone has no zone
            zone = moment.tzinfo or (None if moment.time() != datetime.min.time() else UTC)
        if zone and moment.year > 1:
            return str(moment.replace(tzinfo=zone).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"))
    return None


def _zone(text: str, is_chinese: bool) -> tzinfo | None:
    name = text.strip("()[] ").upper()
    with suppress(LookupError, ValueError, OSError):
        if offset := _OFFSET.fullmatch(text):
            return timezone(int(f"{offset[1]}1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
        if "/" in name or name in _REGIONS:
            return ZoneInfo(_REGIONS.get(name, text.strip("()[] ")))
        if not (is_chinese and name == "CST"):  # RSS defines it as US Central Time, but it is China's name too
            return timezone(timedelta(hours=_OFFSETS[name]))
    return None


def _plain(detail: Any) -> str:
    from html import unescape

    text = detail.get("value", "") if detail else ""
    if text and "html" in detail.get("type", ""):  # feedparser has rewritten it, so each < starts a tag
        text = unescape(re.sub(r"<[^<>]*>", "", re.sub(r"<(?=/?(p|br|div|li|t[dh]|h\d)\b)", " <", text)))
    return " ".join(text.split())


def _decode(body: bytes, charset: str | None, *, is_markup: bool) -> str:
    """Decodes as browsers do: by the byte order mark, else the header, else the document's own declaration."""
    marked = next((name for mark, name in _BOMS.items() if body.startswith(mark)), None)
    declared = _DECLARATION.search(body, 0, _HEAD_BYTES) if is_markup or body.startswith(b"<?xml") else None
    own = declared[1].decode().lower().replace("utf-16", "utf-8") if declared else None  # it was legible as ASCII
    for label in filter(None, (marked, charset, own)):
        if codec := codec_of(label):
            return body.decode(codec, errors="replace")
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
        except CutShortError:
            result = {"cut": True}
        except UnreadableError as error:
            result = {"problem": str(error)}
        except Exception as error:
            result = {"problem": f"holds a document that cannot be parsed ({type(error).__name__})"}
        answer = json.dumps(result, ensure_ascii=False).encode(errors="replace")
        answers.write(len(answer).to_bytes(4) + answer)
        answers.flush()


if __name__ == "__main__":
    _serve()
