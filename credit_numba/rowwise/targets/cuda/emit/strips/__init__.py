"""The kernel in which a cluster takes a strip of neighbouring rows. It is all macro code."""
