"""From a traced graph to a kernel's program: its passes, its tables, and the part that the host computes."""
