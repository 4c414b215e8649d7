"""The seam: any LLM provider as one typed stream."""
