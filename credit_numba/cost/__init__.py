"""When a cluster pays."""
