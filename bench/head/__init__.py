"""The fused output head: projection and cross-entropy, with both gradients."""
