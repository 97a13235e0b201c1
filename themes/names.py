"""The theme names, apart from the palettes so that parsing options need not import those."""

THEME_NAMES = ("dark", "light", "high-contrast", "colour-blind")
