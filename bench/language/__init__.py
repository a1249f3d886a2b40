"""Scans, slices, selection, sorting and groups, as users write them."""
