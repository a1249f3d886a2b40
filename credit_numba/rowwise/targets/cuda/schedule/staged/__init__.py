"""Schedules that move a block's narrow rows through shared memory, as one unbroken run."""
