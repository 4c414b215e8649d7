"""Ids that must be unique, and need not be secret. The system's own randomness would cost each call a system call."""

import os
import random

_random = random.Random()  # of its own, so that no other code can seed it
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def random_hex(size: int) -> str:
    """Of `size` bytes."""
    return _random.getrandbits(size * 8).to_bytes(size).hex()
