"""Why a call gets its schedule, as data, text and a plot."""
