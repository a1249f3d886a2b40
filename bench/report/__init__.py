"""Saved results as tables and plots. Nothing here needs a GPU or PyTorch."""
