"""Stores that the host's kernel reaches over the network, or through FUSE."""

SOURCES = ()
