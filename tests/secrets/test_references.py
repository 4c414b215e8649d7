from pathlib import Path

import pytest

from seamreach import ConfigError
from seamreach.core.secrets import Secrets


@pytest.mark.parametrize(
    "text", ["${KEY}", "Bearer ${KEY:-x}", "$ADMIN_KEY", "env:KEY", "ENV://KEY", "os.environ/KEY", "file:/run/key"]
)
def test_a_miswritten_reference_never_becomes_the_secret(text):
    with pytest.raises(ConfigError, match=r"admin\.key: .*env://NAME"):
        Secrets(Path()).resolve(text, ("admin", "key"))


@pytest.mark.parametrize("text", ["$2b$12$abcdefghij", "pa$$word", "environment:1", "amqp://127.0.0.1/"])
async def test_any_other_text_is_the_secret(text):
    assert await Secrets(Path()).resolve(text).read() == text
