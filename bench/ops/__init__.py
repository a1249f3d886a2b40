"""Training ops in bfloat16, gradients included, beside PyTorch, QuACK and Liger."""
