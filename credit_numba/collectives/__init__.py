"""What threads and blocks do together: reductions, the replicated all-gather, distributed staging."""
