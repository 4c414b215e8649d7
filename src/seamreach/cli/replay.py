"""`seamreach replay`."""


def replay() -> None:
    """replay."""
