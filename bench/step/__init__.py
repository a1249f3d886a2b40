"""A whole training step of a language model."""
