"""Pure functions that draw tables, charts and text as lines. None of them knows Textual."""
