"""Decides, for each request, which models may answer it and in what order."""
