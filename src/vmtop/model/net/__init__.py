"""The tables of links, routes and the forwarding database."""
