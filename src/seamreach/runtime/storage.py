"""Chooses the store and the board that a config asks for."""

from pathlib import Path

from seamreach.core.secrets import Secrets
from seamreach.core.store.board import Board
from seamreach.core.store.interface import Store
from seamreach.core.store.settings import ClusterSettings, EtcdSettings


def make_store(cluster: ClusterSettings | None, secrets: Secrets, data: Path) -> Store:
    """It is not open yet."""
    if cluster is None:
        from seamreach.core.store.sqlite import SqliteStore

        return SqliteStore(data)
    from seamreach.core.store.postgres import PostgresStore

    url = secrets.resolve(cluster.postgres, ("cluster", "postgres"))
    return PostgresStore(url.read, max_connections=cluster.max_connections)


def make_board(cluster: ClusterSettings | None, store: Store, secrets: Secrets, folder: Path) -> Board:
    if cluster is None or not cluster.etcd:
        from seamreach.core.store.polled_board import PolledBoard

        return PolledBoard(store)
    from seamreach.core.store.etcd import EtcdBoard

    etcd = cluster.etcd if isinstance(cluster.etcd, EtcdSettings) else EtcdSettings(cluster.etcd)
    password = secrets.resolve(etcd.password, ("cluster", "etcd", "password")).read if etcd.password else None
    return EtcdBoard(etcd, folder, password)
