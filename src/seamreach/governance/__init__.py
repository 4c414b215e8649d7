"""The rules that model calls and actions share: who may call what, how much and how fast, and the record of it."""
