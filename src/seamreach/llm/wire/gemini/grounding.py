"""What Gemini says of the searches behind an answer."""

import msgspec


class Grounding(msgspec.Struct, rename="camel"):
    web_search_queries: list[str] | None = None
