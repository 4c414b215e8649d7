"""The agent loop: a model chooses tool calls, Python functions and Reach actions run them, and a log keeps both."""
