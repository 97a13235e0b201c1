"""The fleet view: every host, worst first, and every VM."""

from textual.app import ComposeResult

from vmtop.fields.fleet import FLEET_VMS, MEMBERS
from vmtop.fields.text import printable
from vmtop.model.events import CRITICAL
from vmtop.model.fleet import CONNECTING, UP
from vmtop.model.history import History
from vmtop.model.verdict import OK
from vmtop.playback.fleet import Survey
from vmtop.tui.drawing.context import Context
from vmtop.tui.drawing.lines import Block, fill, paragraph, spread
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.state import ViewState
from vmtop.tui.status import Status
from vmtop.tui.widgets.table import TablePane

HOSTS_PANE = Pane("fleet-hosts", "Hosts", "accent", MEMBERS)
VMS_PANE = Pane("fleet-vms", "VMs", "cpu", FLEET_VMS)


class FleetContext(Context):
    def __init__(self, survey: Survey, state: ViewState, status: Status) -> None:
        super().__init__(state, History(), status)
        self.survey, self.frame = survey, next(iter(survey.frames.values()), None)


def title(context: FleetContext, width: int) -> Block:
    survey, status = context.survey, context.status
    left = [(" vmtop ", "accent inverse bold"), (" fleet  ", "bold"), *status.mode]
    right = [(f"{len(survey.frames)}/{len(survey.hosts)}", "bold"), (" hosts  ", "dim")]
    right += [
        (f"{len(survey.vms):,}", "bold"),
        (" VM  " if len(survey.vms) == 1 else " VMs  ", "dim"),
    ]
    if frame := context.frame:
        clock, zone = frame.in_host_zone(survey.time_us), printable(frame.sample.zone)
        right += [(f"{clock:%H:%M:%S}", "bold"), (f" {zone} ", "dim")]
    return [spread(left, right, width)]


def headline(context: FleetContext, width: int) -> Block:
    """Always two lines, so that the tables do not move."""
    survey, alarm = context.survey, context.status.alarm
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


def compose() -> ComposeResult:
    yield TablePane(HOSTS_PANE, lambda c: Listing(c.ordered(HOSTS_PANE, c.survey.hosts)), "fit")
    yield TablePane(VMS_PANE, _vms)


def _vms(context: FleetContext) -> Listing:
    survey = context.survey
    ranks = {host.name: place for place, host in enumerate(survey.hosts)}
    victims = sorted((vm for vm in survey.vms if vm.finding), key=lambda vm: ranks[vm.host])
    rows = context.ordered(VMS_PANE, survey.vms, first=tuple(vm.key for vm in victims))
    return Listing(rows, ["No VM is known."])
