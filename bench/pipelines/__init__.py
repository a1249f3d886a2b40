"""`python -m bench pipelines`: the workloads of cuSync."""
