"""The launch cache: it records a call's launches, and repeats them for later calls with the same layouts."""
