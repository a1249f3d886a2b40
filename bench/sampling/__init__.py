"""Top-k, filters and sampling, beside PyTorch, FlashInfer and SGLang."""
