"""The one key map. Bindings, footer, help and the manual all come from it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Key:
    action: str
    keys: tuple[str, ...]  # A character, or Textual's name for a key.
    label: str
    help: str


# fmt: off
KEYS = (
    Key("help", ("?", "h", "f1"), "? h F1", "Explain the keys and every column"),
    Key("quit", ("q", "ctrl+c", "f10"), "q Ctrl-C F10", "Quit"),
    Key("open", ("enter",), "Enter", "Open the selected VM, disk, link or event"),
    Key("back", ("escape",), "Esc", "Go back, or clear the filter"),
    Key("filter", ("/",), "/", "Show only rows that contain some text"),
    Key("sort_step", ("<", ">"), "< >", "Sort by the column to the left or right"),
    Key("sort_by", ("P", "M", "D"), "P M D", "Sort VMs by CPU, memory or disk I/O"),
    Key("sort_reverse", ("r",), "r", "Reverse the order"),
    Key("pause", (" ",), "Space", "Pause or play; collection goes on"),
    Key("pane", ("tab", "shift+tab"), "Tab", "Go to the next pane"),
    Key("tab", tuple("12345678"), "1 to 8", "Change the view"),
    Key("move", ("up", "down", "k", "j"), "↑ ↓ k j", "Move the selection"),
    Key("page", ("pageup", "pagedown"), "PgUp PgDn", "Move it by a page"),
    Key("edge", ("home", "end", "g", "G"), "Home End g G", "Go to the first or last row"),
    Key("columns", ("left", "right"), "← →", "Show the columns that do not fit"),
    Key("interval", ("-", "+", "="), "- +", "Shorten or lengthen the interval"),
    Key("ask_interval", ("d",), "d", "Type an interval"),
    Key("theme", ("C",), "C", "Try the next theme"),
    Key("step", ("t", "T"), "t T", "Step one sample on, or back"),
    Key("go_to", ("b",), "b", "Go to a time: 03:12, -10m or ISO 8601"),
    Key("event", ("n", "N"), "n N", "Go to the next event, or the one before"),
    Key("speed", ("[", "]"), "[ ]", "Play slower or faster"),
    Key("now", ("L",), "L", "Return to now, or go to the end of a recording"),
    Key("note", ("a",), "a", "Add a note to the timeline"),
    Key("save", ("w",), "w", "Save the history to a file, and keep recording"),
    Key("stop_saving", ("W",), "W", "Stop recording"),
    Key("screenshot", ("s",), "s", "Save a screenshot as SVG"),
    Key("cast", ("c",), "c", "Start or stop a screencast"),
    Key("show_keys", ("K",), "K", "Show or hide the keys that are pressed"),
)

# The footer drops hints from the right.
LIVE_HINTS = ("? help", "q quit", "Enter open", "/ filter", "<> sort", "Space pause", "T rewind", "w save", "Tab pane", "←→ columns", "-+ interval", "C theme")
TAPE_HINTS = ("? help", "q quit", "Space play", "tT step", "nN event", "b time", "[] speed", "L latest", "a note", "Enter open", "/ filter", "<> sort")
# fmt: on

ACTIONS = {name: key.action for key in KEYS for name in key.keys}
