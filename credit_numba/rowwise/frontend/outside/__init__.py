"""What a row function reads besides its arguments, and tracing it again when that changes."""
