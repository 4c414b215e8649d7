import json

from seamreach.cli.drill import plan_for, print_steps, run_course
from seamreach.runtime.config import read_config
from tests.support.cli import seamreach
from tests.support.clock import on_fake_clock
from tests.support.downstream import downstream
from tests.support.gateway import crm_config
from tests.support.ports import free_port


async def course(action, **settings):
    config = read_config(crm_config(f"http://127.0.0.1:{free_port()}", {"connectors": {"crm": settings}}))
    plan = await plan_for(action, config, speed=None)
    print_steps(plan, steps := await run_course(plan, calls=30))
    return {step.name: step for step in steps}


@on_fake_clock
async def test_a_read_is_retried_until_the_breaker_opens_and_then_recovers(capsys):
    steps = await course("crm.contact.read", timeout_ms=4000)
    assert (steps["slower"].outcomes, round(steps["slower"].median_ms, -1)) == ({"ok": 30}, 3000)
    assert steps["too slow"].outcomes.keys() == {"deadline_exceeded", "degraded"}
    assert round(steps["too slow"].slowest_ms, -1) == 4000
    assert (steps["flaky"].outcomes, steps["flaky"].retried > 0) == ({"ok": 30}, True)
    assert [steps[name].breaker for name in ("too slow", "recovered", "down", "back up")] == ["open", "closed"] * 2
    assert "calls resumed after" in capsys.readouterr().out


@on_fake_clock
async def test_a_write_is_not_retried_and_a_lax_breaker_spares_nobody(capsys):
    steps = await course("crm.ticket.create", breaker={"consecutive_failures": 999, "min_calls": 999})
    assert steps["too slow"].outcomes == {"outcome_unknown": 30}
    assert (steps["flaky"].outcomes, steps["flaky"].attempts) == ({"ok": 20, "outcome_unknown": 10}, 30)
    assert "40 ended as outcome_unknown" in capsys.readouterr().out


async def test_a_drill_touches_neither_the_system_nor_the_records(tmp_path):
    async with downstream() as crm:
        quick = {"timeout_ms": 50, "breaker": {"cooldown_ms": 20}, "health": {"path": "/", "interval_ms": 10}}
        (tmp_path / "seamreach.yaml").write_text(json.dumps(crm_config(crm.url, {"connectors": {"crm": quick}})))
        outcome = await seamreach("drill", "crm.ticket.create", "--calls", 5, "--json", cwd=tmp_path)
        (await seamreach("drill", "crm.ticket.crate", cwd=tmp_path)).assert_refused('Did you mean "crm.ticket.create"')
    report = json.loads(outcome.out)
    assert (report["plan"]["timeout_ms"], report["plan"]["effect"]) == (50, "write")
    assert [sum(step["outcomes"].values()) for step in report["steps"]] == [5] * 8
    assert (crm.requests, [file.name for file in tmp_path.iterdir()]) == ([], ["seamreach.yaml"])
