"""The contenders at each of the suite's three points, and what the tables call them."""

TITLES = {
    "warm": {
        "ours:softmax": "`ops.softmax`",
        "torch:softmax": "`torch.softmax`",
        "ours:rms_norm": "`ops.rms_norm`",
        "ours:layer_norm": "`ops.layer_norm`",
        "torch:layer_norm": "PyTorch's `layer_norm`",
        "ours:cross_entropy": "`ops.cross_entropy`, several launches",
        "torch:cross_entropy": "PyTorch's `cross_entropy`",
        "ours:mlp": "`ops.mlp`, several launches",
        "torch:mlp": "PyTorch's MLP",
        "ours:autograd": "`ops.softmax`, recorded by autograd",
        "ours:out": "`ops.softmax` with `out=`",
        "ours:three_shapes": "`ops.softmax` on three shapes in turn",
        "ours:new_eps": "`ops.rms_norm` with a new `eps` each time",
        "ours:jit": "A `@credit.jit` launch on tensors",
        "numba:jit": "Stock Numba on tensors",
        "ours:jit_numba_arrays": "A `@credit.jit` launch on Numba's arrays",
        "numba:jit_numba_arrays": "Stock Numba on its own arrays",
        "quack:softmax": "QuACK's softmax",
        "cupy:our_softmax": "`ops.softmax` on CuPy's arrays",
    },
    "first": {
        "ours:softmax": "`ops.softmax`",
        "ours:layer_norm_backward": "`ops.layer_norm_backward`",
        "ours:mlp": "`ops.mlp`",
        "ours:jit": "A `@credit.jit` kernel",
    },
    "kernels": {
        "ours:rows_at_4096": "Softmax at width 4,096: 100 row counts up to 131,072",
        "ours:rows_at_128256": "Softmax at width 128,256: 100 row counts up to 131,072",
        "ours:widths": "Softmax of 4,096 rows: 1,000 widths up to 262,144",
    },
}
