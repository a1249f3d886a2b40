"""Reverse-mode differentiation of a traced graph, which it extends with the gradients' nodes."""
