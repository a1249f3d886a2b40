"""`python -m bench calls`: what a call costs the host."""
