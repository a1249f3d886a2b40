"""Takes users' arrays, picks the backend, and runs a kernel on it. `credit.jit` lives here."""
