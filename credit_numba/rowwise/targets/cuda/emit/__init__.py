"""A variant's kernel. It is all macro code, so loops over operands, lanes and stages cost nothing to run."""
