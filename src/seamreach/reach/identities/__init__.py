"""Who a connector is, to its system."""
