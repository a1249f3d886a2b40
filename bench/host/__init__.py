"""Row functions on NumPy arrays, with a GPU and with none."""
