"""Each theme's colours, by role: one set in RGB, and one for terminals with 16 colours."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Palette:
    background: str
    text: str
    dim: str
    faint: str  # Borders, and the empty part of a meter.
    selected: str  # The background of the selected row.
    accent: str
    ok: str
    warning: str
    critical: str
    cpu: str
    memory: str
    disk: str
    net: str
    kvm: str


@dataclass(frozen=True)
class Theme:
    rgb: Palette
    ansi: Palette


def _ansi(ok: str, warning: str, critical: str, accent: str, disk: str, net: str) -> Palette:
    """A 16-colour palette. Text and background keep the terminal's default colours."""
    plain = "default"
    return Palette(
        plain, plain, plain, plain, plain, accent, ok, warning, critical, ok, net, disk, net, accent
    )


THEMES = {
    "dark": Theme(
        Palette(
            background="#11141b",
            text="#d5dae5",
            dim="#8b94a9",
            faint="#363d50",
            selected="#2a3450",
            accent="#6cb6ff",
            ok="#7ed491",
            warning="#f2c55c",
            critical="#ff7b81",
            cpu="#7ed491",
            memory="#e49bd0",
            disk="#6cb6ff",
            net="#b79cff",
            kvm="#5fd7d0",
        ),
        _ansi("green", "bright_yellow", "bright_red", "cyan", "bright_cyan", "bright_magenta"),
    ),
    "light": Theme(
        Palette(
            background="#fbfbf9",
            text="#22262e",
            dim="#5d6575",
            faint="#c6cbd6",
            selected="#dfe9fa",
            accent="#0b5cc4",
            ok="#18722f",
            warning="#8f5400",
            critical="#c01c28",
            cpu="#18722f",
            memory="#a32a80",
            disk="#0b5cc4",
            net="#6b3fc9",
            kvm="#006e6b",
        ),
        _ansi("green", "magenta", "red", "blue", "blue", "blue"),
    ),
    "high-contrast": Theme(
        Palette(
            background="#000000",
            text="#ffffff",
            dim="#dadada",
            faint="#9e9e9e",
            selected="#00005f",
            accent="#00ffff",
            ok="#5fff5f",
            warning="#ffff00",
            critical="#ff8787",
            cpu="#5fff5f",
            memory="#ffafff",
            disk="#87d7ff",
            net="#ffafff",
            kvm="#00ffff",
        ),
        _ansi(
            "bright_green",
            "bright_yellow",
            "bright_red",
            "bright_cyan",
            "bright_cyan",
            "bright_magenta",
        ),
    ),
    # Blue is healthy, yellow and orange are not. Nothing depends on telling red from green.
    "colour-blind": Theme(
        Palette(
            background="#12151a",
            text="#e2e4e8",
            dim="#959ca8",
            faint="#3a404c",
            selected="#26334a",
            accent="#8ccbf5",
            ok="#56b4e9",
            warning="#f0e442",
            critical="#ff8a3d",
            cpu="#56b4e9",
            memory="#b9c4ff",
            disk="#8ccbf5",
            net="#b9c4ff",
            kvm="#a8d8e8",
        ),
        _ansi("bright_blue", "bright_yellow", "bright_magenta", "cyan", "cyan", "bright_blue"),
    ),
}
