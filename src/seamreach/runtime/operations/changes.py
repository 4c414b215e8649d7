"""Who makes an operator's change, and the record that it leaves."""

from datetime import UTC, datetime
from getpass import getuser
from typing import Any, NamedTuple, Self

from seamreach.governance.audit import Record, new_request_id


class Author(NamedTuple):
    name: str
    via: str

    @classmethod
    def local(cls) -> Self:
        """Whoever runs a command on the store itself."""
        try:
            return cls(getuser(), "local")
        except (KeyError, OSError):  # a container's user may have no name
            return cls("command line", "local")

    def record(self, action: str, **params: Any) -> Record:
        return Record(
            request_id=new_request_id(),
            kind="operator",
            via=self.via,
            started_at=datetime.now(UTC),
            operator=self.name,
            action=action,
            params=params,
        )
