"""The six row workloads against the bandwidth ceiling and their peers."""
