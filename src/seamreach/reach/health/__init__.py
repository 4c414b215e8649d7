"""How each system is doing: its instances, their health, and its breaker."""
