"""The user's choices: view, selection, sort order, filter and prompt."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from vmtop.config.config import Config
from vmtop.fields.field import Row
from vmtop.tui.views import HOME


@dataclass
class PaneState:
    sort: str = ""  # Empty for the table's own order.
    reverse: bool = False
    selected: Hashable | None = None  # Until the user moves, the cursor stays on the top row.
    index: int = 0
    top: int = 0
    column_page: int = 0
    # The last sort's input, settings and result, so that unchanged rows are not sorted again.
    ordered: tuple[object, object, list[Row]] | None = None


@dataclass
class Prompt:
    label: str
    text: str
    changed: Callable[[str], None] = lambda _: None
    accepted: Callable[[str], None] = lambda _: None


@dataclass
class ViewState:
    config: Config
    view: str = HOME
    vm_view: str = "vm"
    vm: tuple[str, str] | None = None  # The key and name of the VM that is open.
    help_top: int | None = None  # None while help is closed.
    filter: str = ""
    prompt: Prompt | None = None
    message: str = ""
    show_keys: bool = False
    in_fleet: bool = False
    on_finding: bool = False  # The overview's cursor is on the worst finding.
    left_finding: bool = False  # The user has moved the cursor down from that finding.
    measure: str = ""  # What the latency view measures.
    search_text: str = ""  # The last search in the trace.
    flame_path: tuple[str, ...] = ()  # From the root to the selected frame.
    flame_zoom: int = 0  # How many frames of that path fill the width.
    focus: dict[str, str] = field(default_factory=dict)  # The focused pane's id, by screen.
    panes: defaultdict[str, PaneState] = field(default_factory=lambda: defaultdict(PaneState))

    @property
    def screen(self) -> str:
        return self.vm_view if self.vm else self.view
