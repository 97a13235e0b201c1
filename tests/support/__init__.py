"""Starts real guests, devices, networks and daemons for tests, and cleans up after them."""
