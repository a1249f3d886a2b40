"""A variant's kernel. All of it is macro code, so loops over operands, lanes and stages cost nothing to run."""
