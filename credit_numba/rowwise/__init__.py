"""The row compiler: trace a NumPy function, group it into passes, count its traffic, and emit a kernel."""
