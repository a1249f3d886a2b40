"""Row functions on any axis, layout and shape."""
