"""The user's config file: its settings, and how it is read, validated and saved."""
