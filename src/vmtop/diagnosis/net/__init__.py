"""Rules for the network."""
