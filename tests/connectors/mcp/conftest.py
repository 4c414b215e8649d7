import pytest

from tests.support.gateway import KEY, running_gateway


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    """Starts a gateway on the connector `orders`. Each identity has an agent, whose key is `KEY` and then its name."""
    monkeypatch.chdir(tmp_path)

    def start(**connector):
        names = list(connector.get("identities", ()))
        agents = {name: {"key": KEY + name, "allow": "*", "identities": {"orders": name}} for name in names}
        agents["support"] = {"key": KEY, "allow": "*", "identities": {"orders": names[0]} if names else {}}
        return running_gateway({"connectors": {"orders": {"type": "mcp", **connector}}, "agents": agents}, tmp_path)

    return start
