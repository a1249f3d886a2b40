"""Simulated threads, blocks and clusters, the order in which they run, and deadlock detection."""
