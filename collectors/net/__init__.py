"""Links, their counters, routes and the forwarding database."""
