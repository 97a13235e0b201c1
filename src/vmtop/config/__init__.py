"""The user's config file: what it may say, and reading and saving it."""
