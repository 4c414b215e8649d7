"""Turns downloaded bytes into a feed's items or a page's text. It runs in a worker process, and fetches nothing."""

import codecs
import io
import pickle
import re
import sys
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

_BOMS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32",
         codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}  # fmt: skip
_DECLARATION = re.compile(rb"""<(?:\?xml[^>]{0,200}encoding|meta[^>]{0,200}charset)\s*=\s*["']?([\w.:-]+)""", re.I)
# On the web, these labels mean a wider encoding than the one they name.
_WIDER = {"gb2312": "gb18030", "gbk": "gb18030", "big5": "cp950", "shift_jis": "cp932", "euc_kr": "cp949",
          "iso8859-1": "cp1252", "ascii": "cp1252", "iso8859-9": "cp1254", "tis-620": "cp874"}  # fmt: skip
_LABELS = {"windows-31j": "cp932", "windows-874": "cp874", "windows-949": "cp949", "iso-8859-8-i": "iso8859-8"}
_HEAD_BYTES = 16_384
MAX_MEMORY_BYTES = 2**30

_TAG = r"<(?P<slash>/?)(?P<name>[a-z_][\w:.-]*+)(?P<rest>[^<>]*+)(?P<end>>?)"
_COMMENT = r"<!--.*?(?:-->|\Z)"
_XML = re.compile(rf"{_COMMENT}|<!\[CDATA\[.*?(?:\]\]>|\Z)|{_TAG}", re.I | re.S)
_HTML = re.compile(rf"{_COMMENT}|<(?P<raw>script|style)[\s>].*?(?:</(?P=raw)\s*>|(?P<cut>\Z))|{_TAG}", re.I | re.S)
# Sloppy pages leave many elements open, such as p, div and font, but not these.
_ALWAYS_CLOSED = {"title", "article", "main", "section", "nav", "header", "footer", "aside", "textarea"}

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


class Unreadable(Exception):
    """Its message completes "That address …"."""


class Cut(Exception):
    """The document breaks off before its end."""


def read_feed(url: str, content_type: str, charset: str | None, body: bytes, is_framed: bool) -> dict[str, Any]:
    import feedparser  # type: ignore[import-untyped]

    text = _decode(body, charset, is_markup=True).lstrip()
    # Always a stream: feedparser takes a string, and even bytes, for a URL or a file name.
    stream = io.BytesIO(text.encode(errors="replace"))
    headers = {"content-type": "application/xml; charset=utf-8", "content-location": url}
    parsed = feedparser.parse(stream, response_headers=headers)
    is_feed = parsed.get("version") or parsed.entries
    if (parsed.bozo if is_feed else not is_framed) and _xml_is_cut(text):
        raise Cut
    if not is_feed:
        raise Unreadable("holds no RSS or Atom feed. Read it as a page")
    title = _plain(parsed.feed.get("title_detail"))
    is_chinese = parsed.feed.get("language", "").lower().startswith("zh") or bool(re.search("[\u4e00-\u9fff]", title))
    return {"title": title, "items": [_item(entry, is_chinese) for entry in parsed.entries]}


def read_page(url: str, content_type: str, charset: str | None, body: bytes, is_framed: bool) -> dict[str, Any]:
    import trafilatura

    is_plain = content_type == "text/plain"
    text = _decode(body, charset, is_markup=not is_plain and "json" not in content_type)
    if "\x00" in text[:1024]:
        raise Unreadable("holds binary data, which is no page")
    if is_plain or ("html" not in content_type and not re.match(r"\s*<(!doctype html|html)", text, re.I)):
        if _text_is_cut(text, content_type, is_framed):
            raise Cut
        return {"title": "", "text": text}
    if _html_is_cut(text, is_framed):
        raise Cut
    from lxml import html  # type: ignore[import-untyped]

    parser = html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, no_network=True, huge_tree=True)
    tree = html.document_fromstring(text.encode(errors="replace").strip() or b"<p>", parser=parser)
    if any(error.type_name == "ERR_RESOURCE_LIMIT" for error in parser.error_log):  # the parser drops the rest
        raise Unreadable("holds a page whose elements are nested too deeply to read")
    title = " ".join((tree.findtext(".//title") or "").split())
    # The extractor finds no article in a short notice or a list, and then all the visible text serves.
    readable = trafilatura.extract(tree, url=url, include_comments=False) or trafilatura.html2txt(tree)
    return {"title": title, "text": readable}


def _html_is_cut(text: str, is_framed: bool) -> bool:
    """HTML's last end tags are optional, so a page without them is cut only if something else says so."""
    opened: Counter[str] = Counter()
    closed: Counter[str] = Counter()
    mark, latest = None, ""
    for mark in _HTML.finditer(text):
        if mark["name"] and mark["end"] and not mark["rest"].endswith("/"):
            (closed if mark["slash"] else opened)[name := mark["name"].lower()] += 1
            latest = latest if mark["slash"] else name
    if any(closed[name] >= max(1, opened[name]) for name in ("html", "body")):
        return False
    if mark and mark.end() == len(text) and (mark["cut"] is not None or not mark[0].endswith(">")):
        return True  # inside a tag, a comment or a script
    if not is_framed and (not opened or opened.keys() & {"html", "head", "body"} or not text.rstrip().endswith(">")):
        return True
    is_left_open = opened[latest] == closed[latest] + 1 and closed[latest] > 0  # unlike the earlier ones of its kind
    return (is_left_open and not text.endswith((">", "\n"))) or not _ALWAYS_CLOSED.isdisjoint(opened - closed)


def _xml_is_cut(text: str) -> bool:
    """Whether the root element is still open. Mistakes inside it, and whatever follows it, do not count."""
    root, depth = "", 0
    for mark in _XML.finditer(text):
        name = (mark["name"] or "").lower() if mark["end"] else ""
        if name in ("rss", "feed", "rdf:rdf") and root in ("br", "b", "p"):  # a script's warning came first
            root, depth = name, 0
        root = root or name
        if name == root != "":
            depth += -1 if mark["slash"] else not mark["rest"].endswith("/")
        elif (root, name, mark["slash"]) == ("rss", "channel", "/"):
            return False
    return depth > 0 or not root


def _text_is_cut(text: str, content_type: str, is_framed: bool) -> bool:
    """A label says what a text must be. Where HTTP did not mark its end, its first characters say so too."""
    start = "" if is_framed else text.lstrip()[:5]
    if ("xml" in content_type and text.lstrip().startswith("<")) or start == "<?xml":
        return _xml_is_cut(text)
    if "json" in content_type or start.startswith(("{", "[{", '["')):
        bare = re.sub(r'"(?:[^"\\]|\\.?)*+(")?', lambda string: "" if string[1] else "[", text, flags=re.S)
        if bare.count("{") + bare.count("[") > bare.count("}") + bare.count("]"):
            return True
    return not is_framed and (not text or text.endswith("\ufffd"))  # inside a character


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
    """None unless the day and the zone are certain. feedparser would take any zone that it does not know for UTC."""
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
    """In the order of browsers: the byte order mark, the header, and then the document's own declaration."""
    marked = next((name for mark, name in _BOMS.items() if body.startswith(mark)), None)
    declared = _DECLARATION.search(body, 0, _HEAD_BYTES) if is_markup or body.startswith(b"<?xml") else None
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
        except Cut:
            result = {"cut": True}
        except Unreadable as error:
            result = {"problem": str(error)}
        except Exception as error:
            result = {"problem": f"holds a document that cannot be parsed ({type(error).__name__})"}
        answer = json.dumps(result, ensure_ascii=False).encode(errors="replace")
        answers.write(len(answer).to_bytes(4) + answer)
        answers.flush()


if __name__ == "__main__":
    _serve()
