import json

from seamreach.core.json_schema import Validator
from tests.support.gateway import running_gateway


async def test_the_described_envelope_is_json_schema_that_other_tools_can_use(tmp_path):
    async with running_gateway({}, tmp_path) as served:
        _, document = await served.request("/openapi.json")
    assert '"pattern": "^' in json.dumps(document)
    for name in document["components"]["schemas"]:
        Validator({"$ref": f"#/components/schemas/{name}", "components": document["components"]})
