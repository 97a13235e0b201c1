"""The key map. The bindings, the footer, the help screen and the manual all come from it."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Key:
    action: str
    keys: tuple[str, ...]  # A character, or Textual's name for a key.
    label: str
    help: str

    @property
    def is_command(self) -> bool:
        """Whether the command palette offers it. It leaves out the keys that only move about."""
        moves = (
            "open",
            "back",
            "palette",
            "pane",
            "tab",
            "view",
            "move",
            "page",
            "edge",
            "columns",
        )
        return self.action not in moves


class Hint(NamedTuple):
    """An entry of the footer."""

    key: str
    shown: str
    label: str
    when: tuple[str, ...] = ()  # The views or situations in which it shows. Empty for always.


TAB_KEYS = "1234567890"

# fmt: off
KEYS = (
    Key("help", ("?", "h", "f1"), "? h F1", "Explain this view's keys and columns; / searches all of them"),
    Key("quit", ("q", "ctrl+c", "f10"), "q Ctrl-C F10", "Quit"),
    Key("open", ("enter",), "Enter", "Open the selected finding, VM, disk, link or event"),
    Key("palette", ("ctrl+p",), "Ctrl-P", "Find a view, VM, address, store or action by name"),
    Key("copy", ("y", "Y"), "y Y", "Copy the finding's command, or the whole finding, also over ssh"),
    Key("mouse", ("S",), "S", "Hand the mouse to the terminal for selecting text, or take it back"),
    Key("findings", ("!",), "!", "Show the findings, with their evidence and next steps"),
    Key("mute", ("x", "X"), "x X", "Mute the selected finding for its VMs, or unmute all"),
    Key("back", ("escape",), "Esc", "Go back, or clear the filter"),
    Key("filter", ("/",), "/", "Show only rows that contain some text"),
    Key("sort_step", ("<", ">"), "< >", "Sort by the column to the left or right, and explain it"),
    Key("sort_by", ("P", "M", "D"), "P M D", "Sort VMs or processes by CPU, memory or disk I/O"),
    Key("sort_reverse", ("r",), "r", "Reverse the sort order"),
    Key("pause", (" ",), "Space", "Pause or play; collection continues"),
    Key("pane", ("tab", "shift+tab"), "Tab", "Go to the next pane"),
    Key("tab", tuple(TAB_KEYS), "1 to 9, 0", "Go to a tab; press again for its next view"),
    Key("view", ("v", "V"), "v V", "Go to the next or previous view of the tab or VM"),
    Key("move", ("up", "down", "k", "j"), "↑ ↓ k j", "Move the selection"),
    Key("page", ("pageup", "pagedown"), "PgUp PgDn", "Move the selection by a page"),
    Key("edge", ("home", "end", "g", "G"), "Home End g G", "Go to the first or last row"),
    Key("columns", ("left", "right"), "← →", "Show the columns that do not fit"),
    Key("choose", ("o", "f2"), "o F2", "Choose the columns, and save them and the sort order"),
    Key("interval", ("-", "+", "="), "- +", "Shorten or lengthen the interval"),
    Key("ask_interval", ("d",), "d", "Type an interval"),
    Key("theme", ("C",), "C", "Switch to the next theme"),
    Key("measure", ("m",), "m", "Change what the heatmap measures"),
    Key("layers", ("l",), "l", "Time the selected VM's finer I/O layers for 30 s, or stop"),
    Key("profile", ("p",), "p", "Profile the selected VM, or else the host, for 10 s"),
    Key("export", ("e",), "e", "Save the profile as folded stacks"),
    Key("find", ("f", "F"), "f F", "Search the trace backwards, or repeat the search"),
    Key("step", ("t", "T"), "t T", "Step one sample forward or back"),
    Key("go_to", ("b",), "b", "Go to a time: 03:12, -10m or ISO 8601"),
    Key("event", ("n", "N"), "n N", "Go to the next or previous event"),
    Key("speed", ("[", "]"), "[ ]", "Play slower or faster"),
    Key("now", ("L",), "L", "Return to now, or go to the end of a recording"),
    Key("note", ("a",), "a", "Add a note to the timeline"),
    Key("save", ("w",), "w", "Save the history to a file, and keep recording"),
    Key("stop_saving", ("W",), "W", "Stop recording"),
    Key("screenshot", ("s",), "s", "Save a screenshot as SVG"),
    Key("cast", ("c",), "c", "Start or stop a screencast"),
    Key("show_keys", ("K",), "K", "Show or hide key presses"),
)

_PROFILES = ("profile", "symbols", "locks", "syscalls")
# The footer drops hints from the end. A key shows the first of its hints that applies.
HINTS = (
    Hint("?", "?", "help"),
    Hint("q", "q", "quit"),
    Hint("enter", "Enter", "evidence", ("on a finding",)),
    Hint("enter", "Enter", "zoom", ("profile",)),
    Hint("enter", "Enter", "open", ("table",)),
    Hint("y", "y", "copy command", ("findings",)),
    Hint("escape", "Esc", "back", ("one VM", "findings", "profile")),
    Hint("escape", "Esc", "clear filter", ("filtered",)),
    Hint("escape", "Esc", "fleet", ("in a fleet",)),
    Hint("m", "m", "measure", ("latency", "vm-latency")),
    Hint("l", "l", "finer layers", ("waterfall", "vm-latency")),
    Hint("M", "P M D", "by CPU, memory, I/O", ("processes",)),
    Hint("f", "f", "find", ("trace",)),
    Hint("p", "p", "profile", (*_PROFILES, "one VM")),
    Hint("e", "e", "export", _PROFILES),
    Hint(" ", "Space", "pause", ("playing",)),
    Hint(" ", "Space", "play"),
    Hint("n", "n", "next event", ("replay",)),
    Hint("T", "T", "step back", ("replay",)),
    Hint("b", "b", "go back in time", ("flight recorder",)),
    Hint("T", "T", "rewind"),
    Hint("ctrl+p", "^P", "go to"),
    Hint("/", "/", "filter", ("table",)),
    Hint("b", "b", "go to a time", ("replay",)),
    Hint("L", "L", "latest", ("replay",)),
    Hint("]", "]", "faster", ("replay",)),
    Hint(">", "< >", "sort", ("table",)),
    Hint("tab", "Tab", "next pane", ("table",)),
    Hint("w", "w", "save history", ("live",)),
    Hint("o", "o", "columns", ("table",)),
    Hint("S", "S", "select text"),
    Hint("C", "C", "theme"),
)
# fmt: on

ACTIONS = {name: key.action for key in KEYS for name in key.keys}
