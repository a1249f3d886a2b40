"""Simulated memory: arrays, and the checked reads, writes, copies and atomics on them."""
