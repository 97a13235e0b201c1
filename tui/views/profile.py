"""The Profile views: the latest profile's flame graph, symbols, lock waits and system calls."""

from textual.app import ComposeResult

from vmtop.fields.profile import LOCKS, SYMBOLS, SYSCALLS, describe
from vmtop.fields.text import printable
from vmtop.sample.core import STARTING, UNUSED
from vmtop.sample.profile import PROFILE
from vmtop.tui.drawing import flame
from vmtop.tui.drawing.box import box
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.lines import Block, fill, paragraph, spread
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.widgets.picture import Picture
from vmtop.tui.widgets.table import TablePane

SYMBOLS_PANE = Pane("symbols", "Symbols", "cpu", SYMBOLS)
LOCKS_PANE = Pane("locks", "Lock waits", "cpu", LOCKS)
CALLS_PANE = Pane("syscalls", "System calls", "cpu", SYSCALLS)
_HOW = (
    "There is no profile at this moment.",
    "Here, p profiles the whole host for 10 s. With a VM selected or open, it profiles that VM.",
)


def _note(context: DrawContext) -> str:
    profile = context.frame.sample.reading(PROFILE).data
    return printable(describe(profile)) if profile else ""


def _why_none(context: DrawContext, otherwise: str) -> list[str]:
    reading = context.frame.sample.reading(PROFILE)
    if reading.status == UNUSED or not reading.detail:
        return list(_HOW)
    if reading.status == STARTING:
        return [printable(f"{reading.detail[:1].upper()}{reading.detail[1:]}…")]
    return context.why_empty(PROFILE.name, otherwise)


def compose_flame() -> ComposeResult:
    yield Picture(_flame)


def _flame(context: DrawContext, width: int, height: int) -> Block:
    root, title = context.frame.flame, [("Flame graph", "cpu bold")]
    if not root.samples or width < 12 or height < 4:
        why = _why_none(context, "It never ran on a CPU.")
        return box(
            [line for text in why for line in paragraph(text, width - 2)], width, height, title
        )
    path = flame.existing(root, context.state.flame_path)
    node, zoom = flame.node_at(root, path), min(context.state.flame_zoom, len(path))
    own = node.samples - sum(child.samples for child in node.children.values())
    figures = [
        (f" {100 * node.samples / root.samples:.1f}%", "bold"),
        (f" of all, {100 * own / root.samples:.1f}% itself, {node.samples:,} samples ", "dim"),
    ]
    name = [(f" {printable(node.name)}", "bold"), (" kernel" if node.kernel else "", "warning")]
    graph = fill(flame.draw(root, path, zoom, width - 2, height - 3), width - 2, height - 3)
    return box(
        [*graph, spread(name, figures, width - 2)], width, height, title, _note(context), "cpu:1"
    )


def _listing(context: DrawContext, pane: Pane, otherwise: str) -> Listing:
    return Listing(context.rows(pane), _why_none(context, otherwise), _note(context))


def compose_symbols() -> ComposeResult:
    yield TablePane(SYMBOLS_PANE, lambda c: _listing(c, SYMBOLS_PANE, "It never ran on a CPU."))


def compose_locks() -> ComposeResult:
    def listing(context: DrawContext) -> Listing:
        profile = context.frame.sample.reading(PROFILE).data
        unknown = profile is not None and profile.locks is None
        why = "Unknown: it needs Linux 5.19." if unknown else "Nothing waited for a kernel lock."
        return _listing(context, LOCKS_PANE, why)

    yield TablePane(LOCKS_PANE, listing)


def compose_calls() -> ComposeResult:
    yield TablePane(CALLS_PANE, lambda c: _listing(c, CALLS_PANE, "No VM finished a system call."))
