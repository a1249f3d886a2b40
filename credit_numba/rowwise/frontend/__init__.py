"""From a call's arguments and a Python body to a graph."""
