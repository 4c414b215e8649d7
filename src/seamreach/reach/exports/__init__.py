"""Results too large for an answer: files that only the agent that made them can fetch, for a while."""
