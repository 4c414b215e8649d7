import pytest

from seamreach.core.config import Section, parse
from seamreach.core.errors import ConfigError


class Sample(Section):
    name: str | None = None
    timeout_ms: int | None = None
    approval: bool = False


@pytest.mark.parametrize(
    ("given", "fix"),
    [({"name": 7}, "in quotes"), ({"timeout_ms": "5s"}, "only the number"), ({"approval": "yes"}, "those two words")],
)
def test_a_value_of_the_wrong_kind_is_told_its_fix(given, fix):
    with pytest.raises(ConfigError, match=fix):
        parse(given, Sample)
