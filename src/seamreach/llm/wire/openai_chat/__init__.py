"""OpenAI's Chat Completions, as most compatible servers speak it."""
