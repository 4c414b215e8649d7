"""Chooses the store and the board that a config asks for."""

from pathlib import Path

from seamreach.secrets import Secrets
from seamreach.store.board import Board
from seamreach.store.interface import Store
from seamreach.store.settings import ClusterSettings, EtcdSettings


def make_store(cluster: ClusterSettings | None, secrets: Secrets, data: Path) -> Store:
    """It is not open yet."""
    if cluster is None:
        from seamreach.store.sqlite import SqliteStore

        return SqliteStore(data)
    from seamreach.store.postgres import PostgresStore

    url = secrets.resolve(cluster.postgres, ("cluster", "postgres"))
    return PostgresStore(url.read, max_connections=cluster.max_connections)


def make_board(cluster: ClusterSettings | None, store: Store, secrets: Secrets, folder: Path) -> Board:
    if cluster is None or not cluster.etcd:
        from seamreach.store.polled_board import PolledBoard

        return PolledBoard(store)
    from seamreach.store.etcd import EtcdBoard

    etcd = cluster.etcd if isinstance(cluster.etcd, EtcdSettings) else EtcdSettings(cluster.etcd)
    password = secrets.resolve(etcd.password, ("cluster", "etcd", "password")).read if etcd.password else None
    return EtcdBoard(etcd, folder, password)
