"""The public names for device code, such as `credit.cluster.sync`. Each module only re-exports."""
