"""Links and the forwarding database: dumped once, then kept current by events."""
