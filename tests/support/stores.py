"""Each kind of store, for the tests that all of them must pass."""

from contextlib import AsyncExitStack

import pytest

from seamreach.core.secrets import Secrets
from seamreach.core.store.settings import ClusterSettings
from seamreach.runtime import storage
from tests.support.databases import postgres_server  # noqa: F401

STORES = ["sqlite", pytest.param("postgres", marks=pytest.mark.services)]


@pytest.fixture(params=STORES)
async def make_store(request, tmp_path):
    """Opens one more store on the test's own empty database, as another process would."""
    cluster = None
    if request.param == "postgres":
        cluster = ClusterSettings((await request.getfixturevalue("postgres_server").sibling()).url, max_connections=4)
    async with AsyncExitStack() as stack:

        async def make():
            store = storage.make_store(cluster, Secrets(tmp_path), tmp_path)
            await store.open()
            stack.push_async_callback(store.aclose)
            return store

        yield make
