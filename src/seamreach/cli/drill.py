"""`seamreach drill`."""


def drill() -> None:
    """drill."""
