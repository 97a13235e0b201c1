"""What the rules know about the host's own processes."""
