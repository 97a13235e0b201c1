"""Output formats: frames as text, JSON, CSV, metrics and reports."""
