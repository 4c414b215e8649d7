"""One file for each stage of a call. `reach.pipeline` puts them in order."""
