"""The ways to spread rows over threads, what each needs, and which is quickest."""
