"""What happens after a failure. Adapters only report; policies decide, and one layer carries it out."""
