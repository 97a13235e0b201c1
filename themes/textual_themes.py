"""The palettes as Textual themes. Each role is a variable of the stylesheet, such as `$cpu`."""

from dataclasses import asdict

from textual.color import Color
from textual.theme import Theme

from vmtop.themes.palettes import THEMES
from vmtop.themes.styles import Styles


def textual_theme(styles: Styles) -> Theme:
    is_rgb, colours = styles.colours == "rgb", asdict(styles.palette)
    if not is_rgb:
        colours = {role: f"ansi_{name}" for role, name in colours.items()}
    text, background = colours.pop("text"), colours["background"]
    cursor_style = "none" if is_rgb else "reverse"
    widgets = {
        "ansi-background": background,
        "ansi-foreground": text,
        "block-cursor-background": colours["selected"],
        "block-cursor-foreground": text,
        "block-cursor-text-style": cursor_style,
        "block-cursor-blurred-background": colours["selected"],
        "block-cursor-blurred-foreground": text,
        "block-cursor-blurred-text-style": cursor_style,
        "footer-background": background,
        "footer-key-foreground": colours["accent"],
        "footer-description-foreground": colours["dim"],
        "input-cursor-background": background,
        "input-cursor-foreground": text,
        "input-cursor-text-style": "reverse",
        "scrollbar": colours["dim"],
        "scrollbar-hover": colours["accent"],
        "scrollbar-active": colours["accent"],
        "scrollbar-background": background,
        "scrollbar-background-hover": background,
        "scrollbar-background-active": background,
    }
    return Theme(
        name=styles.theme,
        primary=colours["accent"],
        secondary=colours["kvm"],
        accent=colours["accent"],
        success=colours["ok"],
        warning=colours["warning"],
        error=colours["critical"],
        foreground=text,
        background=background,
        surface=background,
        panel=background,
        dark=Color.parse(THEMES[styles.theme].rgb.background).brightness < 0.5,
        ansi=not is_rgb,
        variables=colours | widgets,
    )
