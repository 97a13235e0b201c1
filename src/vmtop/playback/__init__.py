"""Where the viewer gets its samples."""
