"""Each screen lays out panes for one frame. None of them keeps state."""
