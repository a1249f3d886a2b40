"""What a GPU can do, and what a schedule will cost on it."""
