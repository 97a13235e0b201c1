"""The fleet view: every host, worst first, and every VM."""

from vmtop.fields.fleet import FLEET_VMS, MEMBERS
from vmtop.fields.text import printable
from vmtop.model.events import CRITICAL
from vmtop.model.fleet import CONNECTING, UP
from vmtop.model.verdict import OK
from vmtop.playback.fleet import Survey
from vmtop.tui.screens import help as help_screen
from vmtop.tui.screens import timeline
from vmtop.tui.screens.chrome import hint_line, input_line
from vmtop.tui.screens.panes import Panes
from vmtop.tui.status import Status
from vmtop.tui.widgets.lines import Block, Line, allocate, fill, paragraph, spread
from vmtop.tui.widgets.table import CHROME, Pane

HOSTS_PANE = Pane("fleet-hosts", "Hosts", "accent", MEMBERS)
VMS_PANE = Pane("fleet-vms", "VMs", "cpu", FLEET_VMS)
_HINTS = (
    "? help",
    "q quit",
    "Enter open",
    "/ find",
    "Tab pane",
    "<> sort",
    "Space pause",
    "tT step",
)


def _title(survey: Survey, status: Status, width: int) -> Line:
    left = [(" vmtop ", "accent inverse bold"), (" fleet  ", "bold"), *status.mode]
    right = [(f"{len(survey.frames)}/{len(survey.hosts)}", "bold"), (" hosts  ", "dim")]
    right += [
        (f"{len(survey.vms):,}", "bold"),
        (" VM  " if len(survey.vms) == 1 else " VMs  ", "dim"),
    ]
    if frame := next(iter(survey.frames.values()), None):
        clock, zone = frame.in_host_zone(survey.time_us), printable(frame.sample.zone)
        right += [(f"{clock:%H:%M:%S}", "bold"), (f" {zone} ", "dim")]
    return spread(left, right, width)


def _headline(survey: Survey, alarm: str, width: int) -> Block:
    """Always two lines, so that the tables do not move."""
    worst = survey.hosts[0]
    if alarm:
        sign, text, role = "!", alarm, "critical bold"
    elif worst.severity or worst.status not in (UP, CONNECTING):
        role = "warning bold" if worst.severity not in (CRITICAL, None) else "critical bold"
        named = (worst.summary or "").startswith(worst.name)
        sign, text = (
            "~" if "warning" in role else "!",
            f"{'' if named else worst.name + ': '}{worst.summary}",
        )
    elif blind := [host for host in survey.hosts if host.is_blind]:
        more = f" (and {len(blind) - 1} more)" if len(blind) > 1 else ""
        sign, text, role = "?", f"{blind[0].name}{more}: {blind[0].summary}", "warning bold"
    elif all(host.verdict and host.verdict.status == OK for host in survey.hosts):
        caveats = (f" On {host.name}, {host.caveats}." for host in survey.hosts if host.caveats)
        sign, text, role = " ", f"No trouble found on any host.{''.join(caveats)}", "ok"
    else:
        sign, text, role = " ", "Measuring…", "dim"
    first, *rest = paragraph(printable(text), width - 3, role, indent=0) or [[]]
    return fill([[(f" {sign} ", role), *first], *([("   ", ""), *line] for line in rest)], width, 2)


def _tables(panes: Panes, survey: Survey, width: int, height: int) -> Block:
    ranks = {host.name: place for place, host in enumerate(survey.hosts)}
    victims = sorted((vm for vm in survey.vms if vm.finding), key=lambda vm: ranks[vm.host])
    vms = panes.ordered(VMS_PANE, survey.vms, first=tuple(vm.key for vm in victims))
    hosts = panes.ordered(HOSTS_PANE, survey.hosts)
    wanted = [CHROME + len(vms), CHROME + min(max(len(hosts), 1), height // 2)]
    below, above = allocate(height, [CHROME + 1, CHROME + 1], wanted)
    search_text = panes.state.filter.casefold() if panes.state.prompt or not hosts else ""
    if search_text and vms and not any(search_text in host.name.casefold() for host in hosts):
        panes.state.focus[panes.state.screen] = VMS_PANE.id
    return [
        *panes.table(HOSTS_PANE, hosts, width, above, ()),
        *panes.table(VMS_PANE, vms, width, below, ["No VM is known."]),
    ]


def draw(panes: Panes, survey: Survey, status: Status, width: int, height: int) -> Block:
    state, frame = panes.state, next(iter(survey.frames.values()), None)
    top = [_title(survey, status, width), *_headline(survey, status.alarm, width)]
    hints = (f"Esc clear /{printable(state.filter)}", *_HINTS) if state.filter else _HINTS
    bottom = [input_line(state, width) or hint_line(hints, width)]
    if status.timeline and frame and height >= 10:
        bottom.insert(0, timeline.draw(status.timeline, frame, width))
    room = max(height - len(top) - len(bottom), 0)
    body = _tables(panes, survey, width, room)
    if state.help_top is not None:
        body = help_screen.page([MEMBERS, FLEET_VMS], state, width, room)
    return fill([*top, *fill(body, width, room), *bottom], width, height)
