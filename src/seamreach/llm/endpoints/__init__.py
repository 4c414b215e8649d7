"""The model operations other than chat: embeddings, rerank, completions, moderation, audio and images.

`table` lists them, `operation` makes an attempt at any of them, and `embeddings` translates and splits that one.
"""
