"""Holds model calls to the grants, budgets and records that actions have too. Start at `pipeline`."""
