"""Chooses the store and the cluster state that a config asks for.

This is apart from `services`, so that a command which only reads the store loads none of the gateway.
"""

from pathlib import Path

from seamreach.core.secrets import Secrets
from seamreach.core.store import Store
from seamreach.core.store.cluster_state import ClusterState
from seamreach.core.store.settings import ClusterSettings, EtcdSettings


def make_store(cluster: ClusterSettings | None, secrets: Secrets, data: Path) -> Store:
    """The store that the config asks for, not yet open."""
    if cluster is None:
        from seamreach.core.store.sqlite import SqliteStore

        return SqliteStore(data)
    from seamreach.core.store.postgres import PostgresStore

    url = secrets.resolve(cluster.postgres, ("cluster", "postgres"))
    return PostgresStore(url.read, max_connections=cluster.max_connections)


def make_cluster_state(cluster: ClusterSettings | None, store: Store, secrets: Secrets, folder: Path) -> ClusterState:
    if cluster is None or not cluster.etcd:
        from seamreach.core.store.cluster_state import PolledClusterState

        return PolledClusterState(store)
    from seamreach.core.store.etcd import EtcdClusterState

    etcd = cluster.etcd if isinstance(cluster.etcd, EtcdSettings) else EtcdSettings(cluster.etcd)
    password = secrets.resolve(etcd.password, ("cluster", "etcd", "password")).read if etcd.password else None
    return EtcdClusterState(etcd, folder, password)
