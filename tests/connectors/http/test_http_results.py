import gzip
import json
from base64 import urlsafe_b64encode

import pytest
from yarl import URL

from seamreach import ConfigError
from tests.support.downstream import Answer
from tests.support.gateway import refusal

ROWS = [{"id": number, "text": "x" * 40} for number in range(25)]


def paged(request):
    """One system that pages in every way, ten rows at a time."""
    asked = dict(URL(request.target).query) | (request.json if request.body else {})
    start = int(asked.get("after", -1)) + 1 + int(asked.get("offset", 0)) + (int(asked.get("page", 1)) - 1) * 10
    more, link = start + 10 < len(ROWS), f"http://127.0.0.1:9/elsewhere?scope=all&page={start // 10 + 2}"
    body = {"data": ROWS[start : start + 10], "more": more, "meta": {"next": start + 9 if more else None}}
    headers = {"Link": f'</things?page=1>; rel="first", <{link}>; rel="next"'} if more else {}
    return Answer(body | {"@odata.nextLink": link if more else None}, headers=headers)


@pytest.mark.parametrize("cap", [200, 10_000])
@pytest.mark.parametrize(
    ("paginate", "keys"),
    [
        ({"by": "cursor", "param": "after", "next": "meta.next"}, {}),
        ({"by": "cursor", "param": "after", "next": "meta.next"}, {"method": "POST", "effect": "read"}),
        ({"by": "cursor", "param": "after", "next": "data.-1.id", "more": "more"}, {}),
        ({"by": "page"}, {}),
        ({"by": "offset"}, {}),
        ({"by": "link"}, {}),
        ({"by": "link", "next": "@odata.nextLink"}, {}),
    ],
)
async def test_the_cursor_gives_every_item_once_and_stays_at_home(action, system, paginate, keys, cap):
    system.default, pages = paged, []
    call = await action(
        {"max_result_bytes": cap}, path="/things?scope=own", paginate=paginate | {"items": "data"}, **keys
    )
    while not pages or pages[-1]["next_cursor"]:
        pages.append(await call(cursor=pages[-1]["next_cursor"] if pages else None))
    assert [item for page in pages for item in page["items"]] == ROWS
    assert any(page.get("truncated") for page in pages) == (cap == 200)
    assert {(URL(r.target).path, *URL(r.target).query.getall("scope")) for r in system.requests} == {("/things", "own")}


@pytest.mark.parametrize(
    "forged", [[{"scope": "all"}], [{"admin": 1}], [{"after": 1}], [{"page": [1]}], [{}, -1], "http://127.0.0.1:9/"]
)
async def test_a_forged_cursor_sets_nothing_else(action, system, forged):
    call = await action(path="/things?scope=own", paginate={"by": "link"})
    for cursor in (urlsafe_b64encode(json.dumps(forged).encode()).decode(), f"é{forged}"):
        assert (await refusal(call(cursor=cursor, after=5))).code == "invalid_params"
    assert not system.requests


@pytest.mark.parametrize(
    ("paginate", "advice"),
    [
        ({"by": "page", "items": "dta"}, "paginate.items"),
        ({"by": "link", "items": "data", "param": "p"}, "paginate.param"),
    ],
)
async def test_paging_that_is_set_wrongly_does_not_read_as_the_end(action, system, paginate, advice):
    system.default = paged
    assert advice in (await refusal((await action(paginate=paginate))())).message


async def test_an_item_that_is_too_large_alone_can_be_passed(action, system):
    system.default = Answer(["x" * 300, "small"])
    call = await action({"max_result_bytes": 200}, paginate={"by": "none"})
    error = await refusal(call())
    assert await call(cursor=error.details["next_cursor"]) == {"items": ["small"], "next_cursor": None}


async def test_a_plain_list_that_is_too_large_is_cut_to_whole_items(action, system):
    system.default = Answer(ROWS)
    result = await (await action({"max_result_bytes": 400}))()
    assert (result["items"], result["truncated"], result["total"]) == (ROWS[:3], True, 25)
    assert (await refusal((await action({"max_result_bytes": 400, "max_response_bytes": 500}))())).code == "too_large"


async def test_fields_are_selected_before_the_cap_applies(action, system):
    system.default = Answer({"n": 2**70, "rows": [{"id": 1, "by": None}, {"by": {"a": 1, "b": 2}}], "pad": "x" * 999})
    call = await action({"max_result_bytes": 200}, select=["n", "rows.id", "rows.by.a", "absent"])
    assert await call() == {"n": 2**70, "rows": [{"id": 1, "by": None}, {"by": {"a": 1}}]}


@pytest.mark.parametrize(
    ("body", "code", "said"),
    [
        ({"errcode": 7, "errmsg": "no such user"}, "upstream_rejected", "no such user"),
        ({"errcode": False}, "upstream_rejected", "false"),
        ({"other": 1}, "outcome_unknown", ""),
        (b"<html>", "outcome_unknown", ""),
        ({"errcode": 7, "pad": "x" * 999}, "outcome_unknown", ""),
    ],
)
async def test_success_is_judged_from_the_body(action, system, body, code, said):
    success = {"field": "errcode", "equals": 0, "message": "errmsg"}
    call = await action({"success": success, "max_result_bytes": 200, "max_response_bytes": 500}, method="POST")
    system.script(Answer({"errcode": 0}), Answer(status=204), Answer(body))
    assert [await call(n=1), await call(n=2)] == [{"errcode": 0}, None]
    error = await refusal(call(n=3))
    assert error.code == code
    assert said in error.message


async def test_a_compressed_answer_is_capped_by_what_it_expands_to(action, system):
    packed = {"Content-Encoding": "gzip", "Content-Type": "application/json"}
    system.script(*(Answer(gzip.compress(b'{"a": "%b"}' % (b"x" * size)), headers=packed) for size in (1, 30_000_000)))
    call = await action()
    assert (await call(), (await refusal(call())).code) == ({"a": "x"}, "too_large")


@pytest.mark.parametrize(
    "answer",
    [
        Answer(b"not gzip", headers={"Content-Encoding": "gzip"}),
        Answer(status=303, headers={"Location": "http://127.0.0.1:9/sign-in"}),
    ],
)
async def test_a_write_whose_answer_proves_nothing_is_in_doubt(action, system, answer):
    system.default = answer
    assert ((await refusal((await action(method="POST"))())).code, len(system.requests)) == ("outcome_unknown", 1)


async def test_a_key_that_is_written_in_the_url_or_a_fixed_header_is_redacted(action, system):
    system.default = lambda got: Answer([got.target, got.headers["X-Token"], got.headers["X-Auth-Mode"]])
    headers = {"X-Token": "planted-0123456789", "X-Auth-Mode": "delegated"}
    call = await action({"base_url": f"{system.url}?api_key=also-planted&region=eu-west-1", "headers": headers})
    assert await call() == ["/things?api_key=[redacted]&region=eu-west-1", "[redacted]", "delegated"]
    with pytest.raises(ConfigError, match="identity"):
        await (await action(headers={"X-Token": "env://TOKEN"}))()
