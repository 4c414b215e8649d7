import json

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from rich.pretty import pretty_repr

from seamreach import ChatRequest, ConfigError, ModelError, Seam
from seamreach.llm.adapter import wire_headers
from seamreach.llm.presets import PRESETS
from tests.llm.requests.routes import prepared
from tests.llm.requests.wire import WEATHER, answer
from tests.support.downstream import Answer

CHAT, OLD, NEW = "/chat/completions", "max_tokens", "max_completion_tokens"
GEMINI = "/models/m:streamGenerateContent?alt=sse"
VENDORS = {
    "openai": ("OPENAI_API_KEY", "https://api.openai.com/v1/responses", "max_output_tokens"),
    "azure": ("AZURE_OPENAI_API_KEY", "https://acme.openai.azure.com/openai/v1/responses", "max_output_tokens"),
    "anthropic": ("ANTHROPIC_API_KEY", "https://api.anthropic.com/v1/messages", OLD),
    "google": ("GEMINI_API_KEY", f"https://generativelanguage.googleapis.com/v1beta{GEMINI}", "maxOutputTokens"),
    "bedrock": (
        "AWS_BEARER_TOKEN_BEDROCK",
        "https://bedrock-runtime.us-east-1.amazonaws.com/model/m/converse-stream",
        "maxTokens",
    ),
    "deepseek": ("DEEPSEEK_API_KEY", f"https://api.deepseek.com{CHAT}", OLD),
    "qwen": ("DASHSCOPE_API_KEY", f"https://dashscope-intl.aliyuncs.com/compatible-mode/v1{CHAT}", OLD),
    "moonshot": ("MOONSHOT_API_KEY", f"https://api.moonshot.ai/v1{CHAT}", OLD),
    "zai": ("ZAI_API_KEY", f"https://api.z.ai/api/paas/v4{CHAT}", OLD),
    "groq": ("GROQ_API_KEY", f"https://api.groq.com/openai/v1{CHAT}", NEW),
    "together": ("TOGETHER_API_KEY", f"https://api.together.xyz/v1{CHAT}", OLD),
    "cerebras": ("CEREBRAS_API_KEY", f"https://api.cerebras.ai/v1{CHAT}", NEW),
    "mistral": ("MISTRAL_API_KEY", f"https://api.mistral.ai/v1{CHAT}", OLD),
    "xai": ("XAI_API_KEY", f"https://api.x.ai/v1{CHAT}", NEW),
    "openrouter": ("OPENROUTER_API_KEY", f"https://openrouter.ai/api/v1{CHAT}", OLD),
    "ollama": ("OLLAMA_API_KEY", f"http://localhost:11434/v1{CHAT}", OLD),
    "vllm": ("VLLM_API_KEY", f"http://localhost:8000/v1{CHAT}", OLD),
    "llamacpp": ("LLAMA_API_KEY", f"http://localhost:8080/v1{CHAT}", OLD),
    "lmstudio": ("LMSTUDIO_API_KEY", f"http://localhost:1234/v1{CHAT}", OLD),
    "mistralrs": ("MISTRALRS_API_KEY", f"http://localhost:1234/v1{CHAT}", OLD),
    "cohere": ("CO_API_KEY", f"https://api.cohere.ai/compatibility/v1{CHAT}", OLD),
    "voyage": ("VOYAGE_API_KEY", f"https://api.voyageai.com/v1{CHAT}", OLD),
    "jina": ("JINA_API_KEY", f"https://api.jina.ai/v1{CHAT}", OLD),
    "perplexity": ("PERPLEXITY_API_KEY", f"https://api.perplexity.ai{CHAT}", OLD),
    "avian": ("AVIAN_API_KEY", f"https://api.avian.io/v1{CHAT}", OLD),
    "baseten": ("BASETEN_API_KEY", f"https://inference.baseten.co/v1{CHAT}", OLD),
    "crusoe": ("CRUSOE_API_KEY", f"https://api.inference.crusoecloud.com/v1{CHAT}", OLD),
    "doubleword": ("DOUBLEWORD_API_KEY", f"https://api.doubleword.ai/v1{CHAT}", OLD),
    "huggingface": ("HF_TOKEN", f"https://router.huggingface.co/v1{CHAT}", OLD),
    "venice": ("VENICE_API_KEY", f"https://api.venice.ai/api/v1{CHAT}", OLD),
    "vercel": ("AI_GATEWAY_API_KEY", f"https://ai-gateway.vercel.sh/v1{CHAT}", OLD),
    "xiaomi": ("MIMO_API_KEY", f"https://api.xiaomimimo.com/v1{CHAT}", OLD),
    "cloudflare": ("CLOUDFLARE_API_TOKEN", f"https://acme.example/accounts/1/ai/v1{CHAT}", OLD),
    "databricks": ("DATABRICKS_TOKEN", f"https://acme.example/serving-endpoints{CHAT}", OLD),
    "gpustack": ("GPUSTACK_API_KEY", f"https://acme.example/v1{CHAT}", OLD),
    "snowflake": ("SNOWFLAKE_TOKEN", f"https://acme.example/api/v2/cortex/v1{CHAT}", NEW),
}
KEY_HEADERS = {"azure": "api-key", "anthropic": "x-api-key", "google": "x-goog-api-key"}


def test_every_preset_is_tested():
    assert PRESETS.keys() == {*VENDORS, "vertex"}


@pytest.mark.parametrize("vendor", VENDORS)
async def test_a_preset_needs_only_its_usual_variable(vendor, monkeypatch, wire):
    variable, url, limit = VENDORS[vendor]
    monkeypatch.setenv(variable, "dummy-key\n")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://acme.openai.azure.com/")
    monkeypatch.setenv("CLOUDFLARE_BASE_URL", "https://acme.example/accounts/1/ai/v1")
    for name in ("DATABRICKS_HOST", "GPUSTACK_API_BASE", "SNOWFLAKE_BASE_URL"):
        monkeypatch.setenv(name, "https://acme.example")
    draft, target = prepared(f"{vendor}/m", max_tokens=99)
    header, value = (
        (KEY_HEADERS[vendor], "dummy-key") if vendor in KEY_HEADERS else ("Authorization", "Bearer dummy-key")
    )
    assert str(target.url) == url
    assert {k: v for k, v in (await wire_headers(draft, target)).items() if "dummy" in v} == {header: value}
    assert f'"{limit}":99'.encode() in draft.body

    await wire.ask(
        target.protocol.name, seam=wire.open({vendor: {"api_key": None}}), model=f"{vendor}/m", max_tokens=99
    )
    assert (wire.server.requests[0].body, wire.server.requests[0].headers[header]) == (draft.body, value)


@pytest.mark.parametrize(
    ("region", "host"), [("", "aiplatform"), ("eu", "aiplatform.eu.rep"), ("us-east5", "us-east5-aiplatform")]
)
def test_vertex_finds_its_host_and_publisher(region, host, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "acme")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", region)
    root, place = f"https://{host}.googleapis.com", f"projects/acme/locations/{region or 'global'}/publishers"
    assert str(prepared("vertex/m")[1].url) == f"{root}/v1beta1/{place}/google{GEMINI}"
    assert (
        str(prepared("vertex/claude-x@1")[1].url) == f"{root}/v1/{place}/anthropic/models/claude-x@1:streamRawPredict"
    )


@pytest.mark.parametrize(
    ("vendor", "protocol", "url"),
    [
        ("deepseek", "anthropic", "https://api.deepseek.com/anthropic/v1/messages"),
        ("google", "openai-chat", f"https://generativelanguage.googleapis.com/v1beta/openai{CHAT}"),
        ("bedrock", "openai-responses", "https://bedrock-mantle.us-east-1.api.aws/openai/v1/responses"),
    ],
)
def test_a_vendor_has_another_url_for_another_protocol(vendor, protocol, url):
    assert str(prepared(f"{vendor}/m", {vendor: {"protocol": protocol}})[1].url) == url


async def test_vertex_signs_in_once_with_a_service_account(wire, monkeypatch, tmp_path):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "acme", "client_email": "agent@acme.example"}
    account |= {"private_key": key.decode(), "token_uri": f"{wire.server.url}/token"}
    (tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    # Newer google-auth would also ask Google which regions the account may use.
    monkeypatch.setattr("google.oauth2.service_account.Credentials.before_request", pytest.fail)
    seam = wire.open({"vertex": {"api_key": None, "project": "acme", "dialect": {"body": {"metadata": {}}}}})
    wire.server.script(Answer({"access_token": "short-lived", "expires_in": 3600}))
    await wire.ask("gemini", seam=seam, model="vertex/gemini-4-neon")
    _, body = await wire.ask("anthropic", seam=seam, model="vertex/claude-opus-5-6")
    token, *asked = wire.server.requests
    assert token.target == "/token"
    assert [request.headers["authorization"] for request in asked] == ["Bearer short-lived"] * 2
    assert (body["anthropic_version"], body["metadata"], "model" in body) == ("vertex-2023-10-16", {}, False)


@pytest.mark.parametrize(
    ("model", "encoded"),
    [
        ("us.amazon.nova-lite-v1:0", "us.amazon.nova-lite-v1%3A0"),
        (
            "arn:aws:bedrock:eu-west-1:1:inference-profile/a",
            "arn%3Aaws%3Abedrock%3Aeu-west-1%3A1%3Ainference-profile%2Fa",
        ),
    ],
)
async def test_the_request_that_arrives_has_a_valid_sigv4_signature(wire, monkeypatch, model, encoded):
    for name, value in {"ACCESS_KEY_ID": "AKID", "SECRET_ACCESS_KEY": "dummy", "SESSION_TOKEN": "session"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    await wire.ask("bedrock", "你好", seam=wire.open({"bedrock": {"api_key": None}}), model=f"bedrock/{model}")
    got = wire.server.requests[0]
    assert got.target == f"/model/{encoded}/converse-stream"
    fields = dict(field.split("=") for field in got.headers["authorization"].partition(" ")[2].split(", "))
    signed = {name: got.headers[name] for name in fields["SignedHeaders"].split(";")}
    request = AWSRequest("POST", wire.server.url + got.target, signed, got.body)
    request.context["timestamp"] = got.headers["x-amz-date"]
    auth = SigV4Auth(Credentials("AKID", "dummy", "session"), "bedrock", "eu-west-1")
    assert fields["Signature"] == auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
    assert signed["x-amz-security-token"] == "session"


def test_config_overrides_flags_and_limits():
    groq = {"dialect": {"max_tokens_field": "max_tokens"}, "models": {"small-*": {"max_output_tokens": 50}}}
    assert json.loads(prepared("groq/big", {"groq": groq}, max_tokens=99)[0].body)["max_tokens"] == 99
    draft, _ = prepared("groq/small-1", {"groq": groq}, max_tokens=99)
    assert json.loads(draft.body)["max_tokens"] == 50
    assert draft.notices == ["max_tokens was lowered to this model's limit of 50"]


def test_a_mistyped_flag_is_shown_with_its_file_and_line(tmp_path):
    (tmp_path / "c.yaml").write_text("providers:\n  groq:\n    models:\n      m:\n        max_output_token: 5\n")
    with pytest.raises(ConfigError, match=r'c\.yaml:5.*Did you mean "max_output_tokens"'):
        Seam(tmp_path / "c.yaml")


async def test_extra_reaches_only_whom_it_is_for(wire):
    seam = wire.open({"groq": {}, "anthropic": {}}, models={"both": ["groq/m", "anthropic/claude-opus-5"]})
    search = {"type": "web_search_20250305", "name": "web_search"}
    extra = {"seed": 1, "stream_options": None, "absent": None, "anthropic": {"tools": [search]}}
    wire.server.script(Answer({}, 401))
    reply, second = await wire.ask("anthropic", seam=seam, model="both", extra=extra, tools=[WEATHER])
    assert wire.server.requests[0].json.keys() == {"model", "messages", "stream", "tools", "seed"}
    assert "seed" not in second
    assert [tool["name"] for tool in second["tools"]] == ["weather", "web_search"]
    assert reply.finish.notices == ["extra fields for groq (openai-chat) were dropped: seed, stream_options, absent"]


@pytest.mark.parametrize(
    ("status", "error", "is_dropped"),
    [
        (400, {"error": {"message": "property 'store' is unsupported"}}, True),
        (422, {"message": {"detail": [{"loc": ["body", "store"], "msg": "Extra inputs are not permitted"}]}}, True),
        (400, {"error": {"message": "store must be a boolean"}}, False),
        (400, {"error": {"message": "property 'logit_bias' is unsupported"}}, False),
    ],
)
async def test_a_refused_field_is_dropped_only_if_the_request_still_asks_the_same(wire, status, error, is_dropped):
    wire.server.script(Answer(error, status), answer("openai-chat"))
    stream = wire.seam.stream("Hello.", model="openai-chat/m", extra={"store": False, "logit_bias": {}, "seed": 1})
    finish = [chunk async for chunk in stream][-1]
    assert (finish.failure is None, "store" in " ".join(finish.notices)) == (is_dropped, is_dropped)
    last = wire.server.requests[-1].json
    assert ("store" in last, last["seed"]) == (not is_dropped, 1)


async def test_a_requests_own_key_is_never_shown_or_sent_elsewhere(wire):
    seam = wire.open({"groq": {}, "xai": {}}, models={"both": ["groq/m", "xai/m"]})
    request = ChatRequest(prepared("groq/m")[0].request.messages, "both", api_key="own-secret-key")
    wire.server.script(Answer({"error": {"message": "bad key own-secret-key"}}, 401), answer("openai-chat"))
    with pytest.raises(ModelError) as raised:
        await seam.complete(request)
    assert [got.headers["authorization"] for got in wire.server.requests] == ["Bearer own-secret-key"]
    draft = prepared("groq/m", api_key="own-secret-key")[0]
    assert "own-secret" not in f"{request!r} {pretty_repr(request)} {draft!r} {raised.value!r} {raised.value}"


@pytest.mark.parametrize(("profile", "region"), [("", "eu-west-1"), ("tokyo", "ap-northeast-1"), ("new", "us-east-1")])
def test_bedrock_goes_to_the_region_of_the_aws_profile(tmp_path, monkeypatch, profile, region):
    (tmp_path / "config").write_text("[default]\nregion = eu-west-1\n[profile tokyo]\nregion = ap-northeast-1\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", profile)
    assert prepared("bedrock/m")[1].url.host == f"bedrock-runtime.{region}.amazonaws.com"
