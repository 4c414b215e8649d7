"""What a gateway's client sent, kept so that a provider of the same protocol can be sent the same."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Original:
    """A client's request as it arrived: its protocol, its body, and the headers that may be passed on."""

    protocol: str
    body: bytes = field(repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
