"""Keeps replay state for clients that would lose it.

Replay state is what a provider wants back with its earlier answers, such as signatures and encrypted reasoning.
"""
