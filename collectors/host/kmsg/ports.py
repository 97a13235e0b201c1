"""The links that the log shows to have left a bridge, which the kernel itself forgets."""

import re

from vmtop.collectors.host.kmsg.messages import LINK_NAME
from vmtop.sample.kernel_log import FormerPort

MAX_PORTS = 64

_LINK, _BRIDGE = f"(?P<link>{LINK_NAME})", f"(?P<bridge>{LINK_NAME})"
_STATE = re.compile(rf"{_BRIDGE}: port \d+\({_LINK}\) entered (?P<how>\w+) ")
# From Linux 6.3, the link's name comes first, after its driver and address if it has any.
_PROMISCUOUS = re.compile(rf"(?:device |\w+ \S+ )?{_LINK}:? (?P<how>entered|left) promiscuous mode")
_OF_A_GUEST = re.compile(r"tap|vnet|macvtap|veth|fwln|fwpr|qv[bo]")  # These come and go.


class FormerPorts:
    def __init__(self) -> None:
        self._ports: dict[str, FormerPort] = {}  # The latest last.
        self._joined_ns: dict[str, int] = {}

    @property
    def latest(self) -> dict[str, FormerPort]:
        return dict(list(self._ports.items())[-MAX_PORTS:])

    def take(self, text: str, time_ns: int) -> None:
        """A port is also disabled while it has no carrier, so it may still be in its bridge."""
        match = _STATE.match(text) or _PROMISCUOUS.match(text)
        if match is None or _OF_A_GUEST.match(link := match["link"]):
            return
        self._ports.pop(link, None)
        if match["how"] == "entered":
            self._joined_ns[link] = time_ns
        elif match["how"] in ("left", "disabled"):
            bridge = match.groupdict().get("bridge")
            self._ports[link] = FormerPort(time_ns, bridge, self._joined_ns.get(link))
