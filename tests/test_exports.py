import ast
import subprocess
import sys
from pathlib import Path

import seamreach


def test_type_checkers_see_every_export():
    stub = ast.parse(Path(seamreach.__file__).with_suffix(".pyi").read_text())
    declared = {
        name.asname: node.module for node in stub.body if isinstance(node, ast.ImportFrom) for name in node.names
    }
    assert sorted(declared) == seamreach.__all__
    for name, module in declared.items():
        assert getattr(seamreach, name) is getattr(sys.modules[module], name)


def test_a_plain_seam_loads_no_server_command_line_or_store(tmp_path):
    script = "import sys; from seamreach import Seam; Seam(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    heavy = {"starlette", "uvicorn", "typer", "rich", "sqlite3", "genai_prices", "pydantic", "ruamel.yaml", "botocore"}
    assert not heavy & set(loaded.stdout.split())
    assert not list(tmp_path.iterdir())
