"""How samples are serialized between the agent and the viewer."""
