"""Barriers, fences and warp operations, and the happens-before order that they create."""
