import io
import json
import sys
from decimal import Decimal

import pytest

from seamreach import ConfigError, Seam
from seamreach.cli.importing import write_config
from seamreach.core.config import load
from seamreach.importers import ImportedConfig


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (file := tmp_path / "c.yaml").write_bytes(text.encode(encoding))
        return file

    return save


def test_scalars_follow_yaml_1_2(saved):
    text = "a: [no, on, 12:30, 2027-01-01, 010, 0o10, 0x10, 1_000, 1e3, -.5, ~, True, '1', !!str 1]\n404: x"
    values = ["no", "on", "12:30", "2027-01-01", 10, 8, 16, 1000, 1000.0, -0.5, None, True, "1", "1"]
    assert repr(load(saved(text)).data) == repr({"a": values, "404": "x"})


def test_own_keys_win_over_merged_ones_and_earlier_merges_over_later(saved):
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}"
    assert load(saved(text)).data["c"] == {"x": 3, "y": 1, "z": 2}


def test_yaml_1_2_that_libyaml_refuses_is_read(saved):
    assert load(saved("a: &gpt4.1 no\nb: *gpt4.1\nc: |\n  \tx\n")).data == {"a": "no", "b": "no", "c": "\tx\n"}


def test_an_emoji_that_json_wrote_as_two_escapes_is_one_character(saved):
    assert load(saved(json.dumps({"😀": "😀"}))).data == {"😀": "😀"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(saved, encoding):
    text = "a:\r\n  b: 你好\u00a0!\r\n  c: |\r\n    ```\r\n    \u00a0x\r\n"
    assert load(saved(text, encoding)).data == {"a": {"b": "你好\u00a0!", "c": "```\n\u00a0x\n"}}


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))
MISTAKES = {
    "a: 1\nb: 2\na: 3": ':3: found duplicate key "a"',
    "a:\n\tb: 1": ":2: this line is indented with a tab",
    "a: [*]": "in quotes",
    "a: *.read": "in quotes",
    "a: &a [*a]": "refers to itself",
    "a: " + "[" * 100_000: "nested over 100",
    TOWER: "nested over 100",
    LAUGHS: "more than 2,000,000 values",
    "a: {{b}}": "list or map as a key",
    "a: !secret b": "tag",
    "a: 1\n---\nb: 1": ":2: a second document",
    "```yaml\nmodels: {}\n```\n": ":1: this line is a Markdown code fence",
    "models: {}\n```\n": ":2: this line is a Markdown code fence",
    "models:\n\u00a0\u00a0a: p/b\n": ":2: this line has a no-break",
    "router:\n  default:\u00a0p/b\n": ":2: this line has a no-break",
    "models:\n  a: p/b\n  b:\u00a0p/b\n  c: p/b\n": ":3: this line has a no-break",
    "router:\n  default: \u00a0p/b\n": ":2: this line has a no-break",
}


@pytest.mark.parametrize(("text", "message"), MISTAKES.items(), ids=range(len(MISTAKES)))
def test_a_mistake_is_named_with_its_line(saved, text, message):
    with pytest.raises(ConfigError, match=message):
        load(saved(text))


def test_a_wrong_key_has_its_line(saved):
    with pytest.raises(ConfigError, match=r"c\.yaml:3"):
        Seam(saved("recovery:\n  attempts: 2\n  atempts: 3\n"))


def test_an_imported_config_reads_back_the_same_whatever_the_encoding_of_stdout(saved, monkeypatch):
    texts = ["1e3", "089", "0o7", "no", "null", "", "*", "<<", "=", "你好 🙂", "a\n b\n", "a:\u00a0b", "\u00a0a"]
    data = {"z": texts, "a": texts, "numbers": [1, 1e17, 0.5, None, True], "keys": dict.fromkeys(texts, 1)}
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    imported = ImportedConfig()
    imported.config = data
    write_config(imported, None)
    assert repr(load(saved(stdout.buffer.getvalue().decode())).data) == repr(data)


def test_a_number_keeps_every_digit(saved):
    data = load(
        [saved("a: [99999999999999.99, +.123_456_789_012_345_678_9]"), {"b": Decimal("1.00000000000000001")}]
    ).data
    assert repr(data) == "{'a': [99999999999999.99, 0.1234567890123456789], 'b': 1.00000000000000001}"


@pytest.mark.parametrize("number", [".nan", "-.inf", "1e999", "1e-999"])
def test_a_number_that_json_cannot_hold_is_refused_with_its_line(saved, number):
    with pytest.raises(ConfigError, match=r":2: a\.b: this number is NaN, infinite or out of range"):
        load(saved(f"a:\n  b: {number}"))
