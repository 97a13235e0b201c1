"""The key map. The bindings, the footer, the help screen and the manual all come from it."""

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
    Key("mute", ("x", "X"), "x X", "Mute the selected finding for its VMs, or unmute all"),
    Key("back", ("escape",), "Esc", "Go back, or clear the filter"),
    Key("filter", ("/",), "/", "Show only rows that contain some text"),
    Key("sort_step", ("<", ">"), "< >", "Sort by the column to the left or right"),
    Key("sort_by", ("P", "M", "D"), "P M D", "Sort VMs by CPU, memory or disk I/O"),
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
