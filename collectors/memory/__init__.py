"""Memory pressure, limits and reclaim, and the processes that hold or dirty memory."""
