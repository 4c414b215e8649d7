import pytest

from seamreach import Reach
from tests.support.downstream import downstream
from tests.support.gateway import crm_config, refusal

READ, CREATE = "crm.contact.read", "crm.ticket.create"
WRITER = {"identities": {"crm": "writer"}}
ROLES = {"staff": {"allow": [{"actions": "*", "effect": "read"}], **WRITER}, "careful": {"deny": ["*.create"]}}


@pytest.mark.parametrize(
    ("agent", "allowed"),
    [
        (WRITER, []),
        ({"allow": "*"}, []),
        ({"allow": "crm.*", **WRITER}, [READ, CREATE]),
        ({"allow": "crm.contact", **WRITER}, []),
        ({"roles": "staff"}, [READ]),
        ({"roles": "staff", "allow": CREATE, "deny": [{"actions": "*", "effect": "read"}]}, [CREATE]),
        ({"roles": "careful", "allow": "*", **WRITER}, [READ]),
    ],
)
async def test_an_agent_sees_and_calls_only_what_it_has_a_grant_and_an_identity_for(tmp_path, agent, allowed):
    async with downstream() as crm:
        config = crm_config(crm.url, {"roles": ROLES, "agents": {"other": agent}})
        async with Reach.local(config, agent="other", data=tmp_path) as reach:
            assert [action.name for action in await reach.actions()] == allowed
            for action in (READ, CREATE):
                if action in allowed:
                    await reach.invoke(action, {"id": "C-1"})
                else:
                    assert (await refusal(reach.invoke(action, {"id": "C-1"}))).code == "denied"
                near = await refusal(reach.invoke(action[:-1]))
                assert near.code == "action_not_found"
                assert (action in near.message) == (action in allowed)
        assert len(crm.requests) == len(allowed)
