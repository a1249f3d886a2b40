"""What the suites share: the results format, the runner, worker processes, turns on the GPU, and timing."""
