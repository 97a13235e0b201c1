"""Memory pressure, limits and reclaim, and who holds memory."""
