"""Puts a whole page together."""

from collections.abc import Callable
from typing import NamedTuple

from vmtop.tui.screens import chrome, disks, events, host, kvm, net, overview, timeline, vm, vms
from vmtop.tui.screens import help as help_screen
from vmtop.tui.screens.scene import Scene
from vmtop.tui.status import Status
from vmtop.tui.widgets.lines import Block, fill


class Tab(NamedTuple):
    title: str
    draw: Callable[[Scene, int, int], Block]


TABS = {
    "overview": Tab("Overview", overview.draw),
    "vms": Tab("VMs", vms.draw),
    "disks": Tab("Disks", disks.draw),
    "net": Tab("Net", net.draw),
    "kvm": Tab("KVM", kvm.draw),
    "latency": Tab("Latency", disks.draw_latency),
    "host": Tab("Host", host.draw),
    "events": Tab("Events", events.draw),
}


def draw_page(scene: Scene, status: Status, width: int, height: int) -> Block:
    """Exactly `width` by `height`. As the terminal shrinks, the lines around the body go first."""
    frame, state = scene.frame, scene.state
    tabs = [(name, tab.title) for name, tab in TABS.items()]
    top = [chrome.title_line(frame, status.mode, width)]
    if height >= 12:
        top.append(chrome.host_line(frame, width))
    if height >= 16 or status.alarm:
        top.append(chrome.notice_line(frame, status.alarm, width))
    if height >= 14:
        top.append(chrome.tab_line(tabs, state, width))
    bottom = [chrome.footer_line(scene, status, width)] if height >= 8 or state.prompt else []
    if status.timeline and height >= 10:
        bottom.insert(0, timeline.draw(status.timeline, frame, width))
    room = max(height - len(top) - len(bottom), 0)
    body = _body(scene, width, room)
    if state.help_top is not None:
        lines = help_screen.help_lines([drawn.pane.table for drawn in scene.drawn], width)
        state.help_top = max(0, min(state.help_top, len(lines) - room + 2))
        body = help_screen.draw(lines, state.help_top, width, room)
    body = body[:room] + fill([], width, room - len(body))
    return [*top, *body, *bottom][-height:] if state.prompt else [*top, *body, *bottom][:height]


def _body(scene: Scene, width: int, height: int) -> Block:
    state = scene.state
    draw = vm.draw if state.vm else TABS[state.tab].draw
    body = draw(scene, width, height)
    if scene.drawn and all(each.pane.id != state.focus[state.screen] for each in scene.drawn):
        del state.focus[state.screen]  # The pane with the focus no longer fits.
        scene.drawn.clear()
        body = draw(scene, width, height)
    return body
