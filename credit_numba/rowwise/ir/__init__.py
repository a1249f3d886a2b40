"""The graph that a row function becomes: its types and nodes, and how it is built, rewritten and checked."""
