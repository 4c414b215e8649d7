"""What commands import as they run. The process that test commands are forked from loads it once for all of them."""

import gc
from importlib import import_module

from seamreach.runtime.operations.config_schema import config_schema

gc.disable()
# Not `cli.terminal`, which looks at the environment and the streams as it loads.
for name in ("cli", "config.yaml_file", "runtime.local", "runtime.seam", "store.sqlite"):
    import_module(f"seamreach.{name}")
for name in ("jsonschema_rs", "rich.table", "uvloop"):
    import_module(name)
config_schema()  # it loads every connector
gc.freeze()
gc.enable()
