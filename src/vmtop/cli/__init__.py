"""The command line: the entry point, the commands, and the helpers that they share."""
