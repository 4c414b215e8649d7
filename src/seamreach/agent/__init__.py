"""The small loop that joins both halves: a model chooses, and tools act."""
