"""What both backends share: device limits, launch configurations and array intake."""
