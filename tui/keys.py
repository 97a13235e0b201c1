"""The one key map. Bindings, footer, help and the manual all come from it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Key:
    action: str
    keys: tuple[str, ...]  # A character, or Textual's name for a key.
    label: str
    help: str


TAB_KEYS = "1234567890"

# fmt: off
KEYS = (
    Key("help", ("?", "h", "f1"), "? h F1", "Explain the keys and every column"),
    Key("quit", ("q", "ctrl+c", "f10"), "q Ctrl-C F10", "Quit"),
    Key("open", ("enter",), "Enter", "Open the selected finding, VM, disk, link or event"),
    Key("findings", ("!",), "!", "Show the findings, with their evidence and next steps"),
    Key("back", ("escape",), "Esc", "Go back, or clear the filter"),
    Key("filter", ("/",), "/", "Show only rows that contain some text"),
    Key("sort_step", ("<", ">"), "< >", "Sort by the column to the left or right"),
    Key("sort_by", ("P", "M", "D"), "P M D", "Sort VMs by CPU, memory or disk I/O"),
    Key("sort_reverse", ("r",), "r", "Reverse the order"),
    Key("pause", (" ",), "Space", "Pause or play; collection goes on"),
    Key("pane", ("tab", "shift+tab"), "Tab", "Go to the next pane"),
    Key("tab", tuple(TAB_KEYS), "1 to 9, 0", "Go to a tab; again, to its next view"),
    Key("view", ("v", "V"), "v V", "Go to the next view of the tab or VM, or the one before"),
    Key("move", ("up", "down", "k", "j"), "↑ ↓ k j", "Move the selection"),
    Key("page", ("pageup", "pagedown"), "PgUp PgDn", "Move it by a page"),
    Key("edge", ("home", "end", "g", "G"), "Home End g G", "Go to the first or last row"),
    Key("columns", ("left", "right"), "← →", "Show the columns that do not fit"),
    Key("choose", ("o", "f2"), "o F2", "Choose the columns, and save them with the order"),
    Key("interval", ("-", "+", "="), "- +", "Shorten or lengthen the interval"),
    Key("ask_interval", ("d",), "d", "Type an interval"),
    Key("theme", ("C",), "C", "Try the next theme"),
    Key("measure", ("m",), "m", "Change what the heatmap measures"),
    Key("layers", ("l",), "l", "Time the finer layers of the selected VM for 30 s, or stop"),
    Key("profile", ("p",), "p", "Profile the selected VM for 10 s; with none, the host"),
    Key("export", ("e",), "e", "Save the profile as folded stacks"),
    Key("find", ("f", "F"), "f F", "Find text in the trace, or the match before that"),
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
LIVE_HINTS = ("? help", "q quit", "Enter open", "/ filter", "<> sort", "Space pause", "T rewind", "w save", "Tab pane", "←→ columns", "o choose", "-+ interval", "C theme")
REPLAY_HINTS = ("? help", "q quit", "Space play", "tT step", "nN event", "b time", "[] speed", "L latest", "a note", "Enter open", "/ filter", "<> sort")
VIEW_HINTS = {
    "latency": ("m measure",),
    "waterfall": ("l finer layers",),
    **dict.fromkeys(("vm", "vm-disks", "vm-net", "vm-setup"), ("v next view", "Esc back", "p profile")),
    "vm-latency": ("l finer layers", "m measure", "Esc back"),
    "trace": ("/ filter", "f find", "G follow"),
    "profile": ("←↑↓→ walk", "Enter zoom", "Esc out", "p profile the host", "e export"),
    **dict.fromkeys(("symbols", "locks", "syscalls"), ("p profile the host", "e export")),
}
# fmt: on

ACTIONS = {name: key.action for key in KEYS for name in key.keys}
