"""Assembles a page from the current view and the lines around it."""

from collections.abc import Callable

from vmtop.model.verdict import NO_SAMPLES, Doubt
from vmtop.tui.chooser import Chooser
from vmtop.tui.screens import (
    blockmap,
    chrome,
    disks,
    events,
    findings,
    host,
    kernel_log,
    kvm,
    latency,
    memory,
    net,
    overview,
    paths,
    profile,
    runq,
    setup,
    storage,
    stores,
    timeline,
    trace,
    vm,
    vms,
    waterfall,
)
from vmtop.tui.screens import help as help_screen
from vmtop.tui.screens.draw_context import DrawContext
from vmtop.tui.status import Status
from vmtop.tui.views import HOME
from vmtop.tui.widgets.lines import Block, fill

SCREENS: dict[str, Callable[[DrawContext, int, int], Block]] = {
    "overview": overview.draw,
    "findings": findings.draw,
    "vms": vms.draw,
    "setup": vms.draw_setup,
    "storage": storage.draw,
    "jobs": storage.draw_jobs,
    "containers": vms.draw_containers,
    "memory": memory.draw,
    "health": vms.draw_health,
    "disks": disks.draw,
    "blockmap": blockmap.draw,
    "stores": stores.draw,
    "net": net.draw,
    "paths": paths.draw,
    "endpoints": net.draw_endpoints,
    "routes": net.draw_routes,
    "drops": net.draw_drops,
    "kvm": kvm.draw,
    "vcpus": kvm.draw_vcpus,
    "runq": runq.draw,
    "latency": latency.draw,
    "waterfall": waterfall.draw,
    "host": host.draw,
    "events": events.draw,
    "kernel": kernel_log.draw,
    "trace": trace.draw,
    "profile": profile.draw_flame,
    "symbols": profile.draw_symbols,
    "locks": profile.draw_locks,
    "syscalls": profile.draw_calls,
    "vm": vm.draw,
    "vm-latency": vm.draw_latency,
    "vm-disks": storage.draw_of_vm,
    "vm-net": paths.draw_of_vm,
    "vm-setup": setup.draw,
}


def draw_page(
    context: DrawContext, status: Status, width: int, height: int, chooser: Chooser | None
) -> Block:
    """Draw exactly `width` by `height`. A small terminal drops the lines around the view first."""
    frame, state = context.frame, context.state
    if status.stale_reason:
        context.verdict = context.verdict.with_doubts(Doubt(NO_SAMPLES, status.stale_reason))
    top = [chrome.title_line(frame, status.mode, width)]
    if height >= 12:
        top.append(chrome.host_line(frame, width))
    has_trouble = any(row.is_trouble for row in frame.findings)
    state.on_finding = has_trouble and state.screen == HOME and not state.left_finding
    notice_at = None
    if has_trouble and not status.alarm and height >= 8 and width >= 20:
        brief = state.screen == "findings" or height < 16
        top += findings.headline(context, width, 1 if brief else 4 if height >= 40 else 2)
    elif height >= 16 or status.alarm:
        notice_at = len(top)
        top.append([])
    if height >= 14:
        top += chrome.tab_lines(state, width)
    bottom = [chrome.footer_line(context, status, width)] if height >= 8 or state.prompt else []
    if status.timeline and height >= 10:
        bottom.insert(0, timeline.draw(status.timeline, frame, width))
    room = max(height - len(top) - len(bottom), 0)
    below = chooser.draw(width, room // 2) if chooser else []
    body = _body(context, width, room - len(below)) + below
    if notice_at is not None:
        top[notice_at] = chrome.notice_line(context, status.alarm, width)
    if state.help_top is not None:
        body = help_screen.page([drawn.pane.table for drawn in context.drawn], state, width, room)
    body = body[:room] + fill([], width, room - len(body))
    return [*top, *body, *bottom][-height:] if state.prompt else [*top, *body, *bottom][:height]


def _body(context: DrawContext, width: int, height: int) -> Block:
    state = context.state
    draw = SCREENS[state.screen]
    body = draw(context, width, height)
    if context.drawn and all(each.pane.id != state.focus[state.screen] for each in context.drawn):
        del state.focus[state.screen]  # The pane with the focus no longer fits.
        context.drawn.clear()
        body = draw(context, width, height)
    return body
