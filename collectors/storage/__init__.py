"""Block devices, how they are stacked, and the filesystems that hold images."""
