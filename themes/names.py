THEME_NAMES = ("dark", "light", "high-contrast", "colour-blind")
