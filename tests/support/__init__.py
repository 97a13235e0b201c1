"""Test support: fake hosts and samples, and real guests, devices, networks and daemons."""
