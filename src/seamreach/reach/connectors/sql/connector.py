"""Runs the statements that the config names. Parameters are always bound, and never written into the SQL."""

from pkgutil import resolve_name
from typing import Any

from msgspec.structs import replace

from seamreach.errors import ConfigError, suggest
from seamreach.reach.connector import BaseConnector, Context, Declarations
from seamreach.reach.connectors.sql.driver import DRIVERS, Driver
from seamreach.reach.connectors.sql.settings import SqlActionSettings, SqlSettings
from seamreach.reach.connectors.sql.table import Table
from seamreach.secrets import SecretError


class SqlConnector(BaseConnector):
    Settings = SqlSettings
    settings: SqlSettings
    _driver: Driver | None = None
    _bound_names: dict[str, list[str]]

    async def declare_actions(self) -> Declarations:
        driver = self._driver = await self._load_driver()
        self._bound_names = {}
        for action, declared in self.settings.actions.items():
            try:
                self._bound_names[action] = driver.parameter_names(declared.query)
            except ValueError as error:
                raise ConfigError(str(error), (*self.path, "actions", action, "query")) from None
        return {
            action: replace(declared, params=self._schema(action, declared))
            for action, declared in self.settings.actions.items()
        }

    async def invoke(self, action: str, params: dict[str, Any], context: Context) -> Any:
        assert self._driver is not None
        declared = self.settings.actions[action]
        table = Table(max_rows=declared.max_rows, max_bytes=self.settings.max_result_bytes)
        values = {name: params.get(name) for name in self._bound_names[action]}
        await self._driver.run(declared.query, values, table, context, read_only=declared.effect == "read")
        return table.as_result()

    async def close(self) -> None:
        if self._driver is not None:
            await self._driver.aclose()

    async def _load_driver(self) -> Driver:
        url, place = self.settings.url, (*self.path, "url")
        if url.partition("://")[0] not in DRIVERS:
            try:
                url = await self.resources.secrets.resolve(url, place).read()
            except SecretError as error:
                raise ConfigError(str(error), place) from None
        if (target := DRIVERS.get(url.partition("://")[0])) is None:
            schemes = " or ".join(f"{scheme}://" for scheme in DRIVERS)
            raise ConfigError(f"expected a URL that starts with {schemes}, such as sqlite:///warehouse.db.", place)
        driver: type[Driver] = resolve_name(target)
        return driver(url, self)

    def _schema(self, action: str, declared: SqlActionSettings) -> dict[str, Any]:
        names, place = self._bound_names[action], (*self.path, "actions", action, "params")
        if declared.params is None:
            scalar = {"type": ["string", "number", "boolean", "null"]}
            return {"properties": dict.fromkeys(names, scalar), "required": names}
        if isinstance(listed := declared.params.get("properties"), dict):
            for name in names:
                if name not in listed:
                    raise ConfigError(
                        f":{name} is used, but is not among the properties. {suggest(name, listed)}", place
                    )
            for name in listed:
                if name not in names:
                    raise ConfigError(f'"{name}" would have no effect. Use it in the query as :{name}.', place)
        return declared.params
