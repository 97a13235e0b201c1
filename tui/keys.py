"""The one key map. Bindings, footer, help and the manual all come from it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Key:
    action: str
    keys: tuple[str, ...]  # A character, or Textual's name for a key.
    label: str
    help: str
    hint: str = ""  # In the footer, which drops hints from the right.


# fmt: off
KEYS = (
    Key("help", ("?", "h", "f1"), "? h F1", "Explain the keys and every column", "? help"),
    Key("quit", ("q", "ctrl+c", "f10"), "q Ctrl-C F10", "Quit", "q quit"),
    Key("open", ("enter",), "Enter", "Open the selected VM, disk or link", "Enter open"),
    Key("back", ("escape",), "Esc", "Go back, or clear the filter"),
    Key("filter", ("/",), "/", "Show only rows that contain some text", "/ filter"),
    Key("sort_step", ("<", ">"), "< >", "Sort by the column to the left or right", "<> sort"),
    Key("sort_by", ("P", "M", "D"), "P M D", "Sort VMs by CPU, memory or disk I/O"),
    Key("sort_reverse", ("r",), "r", "Reverse the order"),
    Key("pause", (" ",), "Space", "Freeze the screen while collection goes on", "Space pause"),
    Key("pane", ("tab", "shift+tab"), "Tab", "Go to the next pane", "Tab pane"),
    Key("tab", tuple("1234567"), "1 to 7", "Change the view"),
    Key("move", ("up", "down", "k", "j"), "↑ ↓ k j", "Move the selection"),
    Key("page", ("pageup", "pagedown"), "PgUp PgDn", "Move it by a page"),
    Key("edge", ("home", "end", "g", "G"), "Home End g G", "Go to the first or last row"),
    Key("columns", ("left", "right"), "← →", "Show the columns that do not fit", "←→ columns"),
    Key("interval", ("-", "+", "="), "- +", "Shorten or lengthen the interval", "-+ interval"),
    Key("ask_interval", ("d",), "d", "Type an interval"),
    Key("theme", ("C",), "C", "Try the next theme", "C theme"),
)
# fmt: on

ACTIONS = {name: key.action for key in KEYS for name in key.keys}
