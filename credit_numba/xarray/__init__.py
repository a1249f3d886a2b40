"""Row ops on xarray's DataArrays. It is imported at the first such call."""
