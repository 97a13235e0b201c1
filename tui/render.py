"""`vmtop cast`: draws a recording with no terminal, as fast as it can."""

from collections.abc import Iterator
from typing import IO

from textual.pilot import Pilot

from vmtop.errors import VmtopError
from vmtop.fields.text import printable
from vmtop.formatting import name_some
from vmtop.playback.feed import wait_before
from vmtop.playback.position import Position
from vmtop.playback.replay import Excerpt
from vmtop.recording.index import TimedMark
from vmtop.sample.labels import name_of
from vmtop.themes.styles import Styles
from vmtop.tui.app import VmtopApp
from vmtop.tui.asciicast import Asciicast
from vmtop.tui.headless import run_headless, settled_page
from vmtop.tui.screens.host import HostScreen
from vmtop.tui.svg import draw_page

MIN_FRAME_S = 1 / 30  # Faster playback drops frames.
LAST_FRAME_S = 2.0


def open_vm(dashboard: HostScreen, name: str) -> bool:
    position = dashboard.feed.position
    rows = position.frame.vms if position else []
    vms = [vm for vm in rows if name in (vm.key, vm.name, name_of(vm.name))]
    if len(vms) > 1:
        labels = name_some([vm.name for vm in vms])
        raise VmtopError(f"{len(vms)} VMs are called {name}; name one of {labels}")
    if vms:
        dashboard.state.vm = vms[0].key, vms[0].name
    return bool(vms)


def _play(
    dashboard: HostScreen, excerpt: Excerpt
) -> Iterator[tuple[float, Position, list[TimedMark]]]:
    """Each position, with its time in the cast and the marks since the previous one."""
    feed, player = dashboard.feed, dashboard.feed.player
    assert player
    player.seek(excerpt.begin_us)
    if player.position.time_us < excerpt.begin_us:
        player.step()
    feed.settle()
    time_s, since_us = 0.0, player.position.time_us
    if since_us > excerpt.end_us:
        raise VmtopError("no sample lies in that range")
    while (position := player.position).time_us <= excerpt.end_us:
        excerpt.read_us = position.time_us
        timed_marks = feed.index.between(since_us, position.time_us)
        yield (
            time_s,
            position,
            [
                timed
                for timed in timed_marks
                if timed.rank >= 0 and position.frame.shows_vm(timed.mark.vm)
            ],
        )
        if not player.step():
            return
        time_s += wait_before(player.position.frame.interval_s) / feed.speed
        since_us = position.time_us + 1


def write_cast(
    dashboard: HostScreen,
    look: Styles,
    excerpt: Excerpt,
    size: tuple[int, int],
    vm: str | None,
    output: IO[bytes],
) -> None:
    async def script(pilot: Pilot[object]) -> None:
        cast, drawn_s, vm_found = Asciicast(*size), None, vm is None
        for time_s, position, timed_marks in _play(dashboard, excerpt):
            if drawn_s is None:
                title = f"vmtop on {printable(position.frame.sample.host)}"
                output.write(cast.header(title, position.frame.sample.wall_ns // 10**9))
            vm_found = (vm is not None and open_vm(dashboard, vm)) or vm_found
            output.writelines(cast.marker(time_s, printable(t.mark.text)) for t in timed_marks)
            last = _is_last(dashboard, excerpt)
            if drawn_s is None or timed_marks or last or time_s - drawn_s >= MIN_FRAME_S:
                await dashboard.show()
                output.write(cast.page(time_s, await settled_page(pilot)))
                drawn_s = time_s
        if not vm_found:
            raise VmtopError(f"no VM is called {vm} in that range")
        output.write(cast.end((drawn_s or 0) + LAST_FRAME_S))

    run_headless(VmtopApp(dashboard, look, keeps_current=False), size, script)


def _is_last(dashboard: HostScreen, excerpt: Excerpt) -> bool:
    following = dashboard.feed.player.peek() if dashboard.feed.player else None
    return following is None or following[0].time_us > excerpt.end_us


def write_still(
    dashboard: HostScreen,
    look: Styles,
    time_us: int,
    size: tuple[int, int],
    vm: str | None,
    output: IO[bytes],
) -> None:
    dashboard.feed.seek(time_us)
    dashboard.feed.settle()
    if vm is not None and not open_vm(dashboard, vm):
        raise VmtopError(f"no VM is called {vm} at that time")

    async def script(pilot: Pilot[object]) -> None:
        await dashboard.show()
        output.write(draw_page(await settled_page(pilot), look).encode())

    run_headless(VmtopApp(dashboard, look, keeps_current=False), size, script)
