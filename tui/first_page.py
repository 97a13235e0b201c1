"""A first page with the VMs, for the half second in which Textual loads and starts."""

import shutil

from vmtop.fields.vms import VMS
from vmtop.playback.feed import Feed
from vmtop.themes.styles import Styles, colour_system
from vmtop.tui.drawing import chrome
from vmtop.tui.drawing.box import box
from vmtop.tui.drawing.lines import Block, fill
from vmtop.tui.drawing.table import Listing, Pane, draw_table
from vmtop.tui.state import PaneState
from vmtop.tui.status import read_status

_PANE = Pane("first", "VMs", "cpu", VMS, without=("monitor", "monitor_status", "monitor_detail"))
_WAITING = "Looking for VMs…"


def _draw(feed: Feed, width: int, height: int) -> Block:
    if (position := feed.position) is None or width < 20 or height < 8:
        return [[(f" {_WAITING}", "dim")]]
    frame, mode = position.frame, read_status(feed, False, "").mode
    top = [chrome.title_line(frame, mode, width), chrome.host_line(frame, width), [], []]
    listing, height = Listing(VMS.sorted(frame.vms), [_WAITING]), height - len(top) - 1
    rows, _ = draw_table(
        _PANE, listing, PaneState(), position.history, (width - 2, height - 2), False
    )
    return top + box(rows, width, height, [(_PANE.title, "cpu bold")])


def first_page(feed: Feed, look: Styles) -> str:
    size, colours = shutil.get_terminal_size(), colour_system()
    return "".join(
        f"\x1b[{y};1H"
        + "".join(
            look.style(role).render(look.text(text), color_system=colours) for text, role in line
        )
        for y, line in enumerate(fill(_draw(feed, *size), *size), 1)
    )
