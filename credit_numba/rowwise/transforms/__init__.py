"""The rules for `vmap`, and for reverse and forward mode, that JAX and `torch.func` share."""
