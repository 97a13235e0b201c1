"""Where frames come from: a live agent, a recording, or a fleet of either."""
