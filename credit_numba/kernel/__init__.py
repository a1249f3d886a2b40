"""What both backends share: device limits, launch configurations, buffers and the backend protocol."""
