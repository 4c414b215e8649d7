"""What an agent may ask of an action that it has a grant for."""
