"""The cost models against measurement: `python -m bench model`."""
