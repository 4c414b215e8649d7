import asyncio
import gc
import os
import re
from types import SimpleNamespace

import uvicorn.server

# No test may reach a real provider, or be steered by the developer's own settings.
_OUTSIDE = re.compile(
    r"_(API_KEY|AUTH_TOKEN|BASE_URL|API_BASE|ENDPOINT)$|^(HTTPS?|ALL|NO)_PROXY$"
    r"|^(SEAMREACH|OPENAI|ANTHROPIC|AZURE|AWS|GOOGLE|GCLOUD|GEMINI|OLLAMA|VAULT|OTEL|LANGCHAIN|LANGSMITH)_",
    re.IGNORECASE,
)
for name in list(os.environ):
    if _OUTSIDE.search(name):
        del os.environ[name]
os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", DO_NOT_TRACK="1")

# The vendors' SDKs are millions of objects that live to the end. Looking through them again and again takes seconds.
gc.set_threshold(20_000)

# uvicorn naps for 0.1 s before it sees that it should stop, and again after. Hundreds of tests stop a server.
uvicorn.server.asyncio = SimpleNamespace(**vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(seconds / 10)})


def pytest_collection_finish():
    gc.freeze()
