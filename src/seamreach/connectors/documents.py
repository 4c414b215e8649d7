"""What the `http` and `web` connectors ask about a fetched text: its charset, and whether it breaks off.

A body is *framed* if HTTP marked its end, with a length or with chunks. Otherwise only the closing of the connection
did, and a cut looks the same. The web connector's parsing processes load this module, so it imports no other of ours.
"""

import codecs
import re
from collections import Counter
from contextlib import suppress

import webencodings  # type: ignore[import-untyped]

_TAG = r"""<(?P<slash>/?)(?P<name>[^\W\d][\w:.-]*+)(?P<rest>(?:="[^"<]*+"|='[^'<]*+'|[^<>])*+)(?P<end>>?)"""
_COMMENT = r"<!--.*?(?:-->|\Z)"
_RAW_TEXT = r"<(?P<raw>script|style|textarea)\b[^<>]*+(?<!/)>.*?(?:</(?P=raw)\s*>|(?P<cut>\Z))"
_XML = re.compile(rf"{_COMMENT}|<!\[CDATA\[.*?(?:\]\]>|\Z)|{_TAG}", re.I | re.S)
_HTML = re.compile(rf"{_COMMENT}|{_RAW_TEXT}|{_TAG}", re.I | re.S)
# Sloppy pages leave many elements open, such as p, div and font, but not these.
_ALWAYS_CLOSED = {"html", "head", "body", "title", "article", "main", "section", "nav", "header", "footer", "aside"}
# A server's script may print a warning before a feed, and leave one of these open.
_IN_WARNINGS = {"b", "br", "div", "font", "hr", "link", "meta", "p", "pre", "span"}
_STRINGS = re.compile(r'"(?:[^"\\]|\\.?)*+(")?', re.S)
_JSON_WITHOUT_STRINGS = re.compile(r"(?:[\s\d{}\[\],:.+eE-]|true|false|null|NaN|Infinity)*+[a-zA-Z]*")


def codec_of(label: str) -> str | None:
    """Python's codec for a charset. On the web, labels such as `gb2312` mean a wider encoding than they name."""
    if (known := webencodings.lookup(label)) and known.name not in ("replacement", "utf-16le"):
        label = "gb18030" if known.name == "gbk" else known.codec_info.name
    with suppress(LookupError, ValueError):
        b"a".decode(label, errors="replace")  # Python also has codecs that are not for text
        return codecs.lookup(label).name
    return None


def is_html(text: str, content_type: str) -> bool:
    has_start = re.match(r"\s*<(!doctype html|html)", text, re.I)
    return "html" in content_type or (content_type != "text/plain" and bool(has_start))


def is_cut(text: str, content_type: str, *, is_framed: bool) -> bool:
    """Whether a text breaks off. A framed one does only if it is labelled as JSON or XML, whose syntax proves it."""
    text = text.removeprefix("\ufeff").strip()
    if "json" in content_type:
        return json_is_cut(text, is_labelled=True)
    if not is_framed and json_is_cut(text, is_labelled=False):
        return True
    if is_html(text, content_type):
        return not is_framed and _html_is_cut(text)
    is_xml = text.startswith("<") if "xml" in content_type else not is_framed and text.startswith("<?xml")
    return is_xml and xml_is_cut(text)


def json_is_cut(text: str, *, is_labelled: bool) -> bool:
    """Whether the text opens more than it closes. Counting also works where a NaN or a second line stops a parser."""
    if not text.lstrip().startswith(("{", "[", '"') if is_labelled else ("{", "[")):
        return False
    bare = _STRINGS.sub(lambda string: "" if string[1] else "[", text)
    is_open = bare.count("{") + bare.count("[") > bare.count("}") + bare.count("]")
    return is_open and (is_labelled or bool(_JSON_WITHOUT_STRINGS.fullmatch(bare)))


def xml_is_cut(text: str) -> bool:
    """Whether the root element is still open. Mistakes inside it, and whatever follows it, do not count."""
    root, depth = "", 0
    for mark in _XML.finditer(text):
        name = (mark["name"] or "").lower() if mark["end"] else ""
        if name in ("rss", "feed", "rdf:rdf") and (not depth or root in _IN_WARNINGS):
            root, depth = name, 0
        root = root or name
        if name == root != "":
            depth += -1 if mark["slash"] else not mark["rest"].endswith("/")
        elif (root, name, mark["slash"]) == ("rss", "channel", "/"):
            return False
    return depth > 0 or not root


def _html_is_cut(text: str) -> bool:
    """Whether a page that is not framed lacks the signs of an end."""
    opened: Counter[str] = Counter()
    closed: Counter[str] = Counter()
    mark = None
    for mark in _HTML.finditer(text):
        if mark["name"] and mark["end"] and not mark["rest"].endswith("/"):
            (closed if mark["slash"] else opened)[mark["name"].lower()] += 1
    if any(closed[name] >= max(1, opened[name]) for name in ("html", "body")):
        return False
    if mark and mark.end() == len(text):
        if mark[0].lower() == "</html>":
            return False
        if mark["cut"] is not None or not mark[0].endswith("-->" if mark[0].startswith("<!--") else ">"):
            return True  # inside a tag, a comment or a script
    if text.startswith("<") and not (opened and text.endswith(">")):
        return True
    return "head" in opened or not _ALWAYS_CLOSED.isdisjoint(opened - closed)
