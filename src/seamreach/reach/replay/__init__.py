"""Snapshots of calls: their format, writing them, and running them again."""
