"""Schedules for strided rows, in which a cluster takes a strip of neighbouring rows."""
