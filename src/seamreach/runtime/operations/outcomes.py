"""Every word that a record's outcome can be, or that a search for one takes."""

from typing import get_args

from seamreach.governance.audit.records import Blame
from seamreach.llm.chunks import FailureKind
from seamreach.reach.errors import HTTP_STATUS
from seamreach.reach.writes.inbox import Verdict

CODES: tuple[str, ...] = ("ok", "cancelled", "dry_run", *HTTP_STATUS, *get_args(FailureKind))
VERDICTS: tuple[str, ...] = get_args(Verdict)
GROUPS: tuple[str, ...] = ("problems", *get_args(Blame))
