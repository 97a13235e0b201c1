"""The user's choices: view, selection, sort order, and filter."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from vmtop.config.config import Config
from vmtop.fields.field import Row
from vmtop.tui.tabs import HOME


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
    # The columns that were last drawn, and each row's line by its inputs.
    drawn: tuple[object, dict[Hashable, list[tuple[str, str]]]] | None = None


@dataclass
class ViewState:
    config: Config
    view: str = HOME
    vm_view: str = "vm"
    vm: tuple[str, str] | None = None  # The key and name of the VM that is open.
    filter: str = ""
    message: str = ""
    show_keys: bool = False
    measure: str = ""  # What the latency view measures.
    search_text: str = ""  # The last search in the trace.
    flame_path: tuple[str, ...] = ()  # From the root to the selected frame.
    flame_zoom: int = 0  # How many frames of that path fill the width.
    focus: dict[str, str] = field(default_factory=dict)  # The pane that the user chose, by view.
    panes: defaultdict[str, PaneState] = field(default_factory=lambda: defaultdict(PaneState))

    @property
    def screen(self) -> str:
        return self.vm_view if self.vm else self.view
