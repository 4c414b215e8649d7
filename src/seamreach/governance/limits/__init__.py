"""What holds calls back, written once for models and actions alike."""
