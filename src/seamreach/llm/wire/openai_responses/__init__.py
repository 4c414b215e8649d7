"""OpenAI's Responses, used without state: the whole history goes with every request."""
