"""`c = activation(a @ w.T)` on tensor cores. Internal: it is compiled and simulated, but has never run."""
