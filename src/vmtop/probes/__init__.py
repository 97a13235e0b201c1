"""Active probes, which run only on request."""
