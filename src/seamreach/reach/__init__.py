"""Carries an action that an agent has chosen to an outside system, under one set of rules."""
