"""A call: its plan, its launches, its `out=` arrays and its tuning."""
