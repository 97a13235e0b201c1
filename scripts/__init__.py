"""Development scripts: generated docs, the demo, the venv and the single-file bundle."""
