"""Starts a QEMU in the nested host, and queries it on a socket that vmtop leaves alone."""

import json
import shlex

_CLIENT = """
import json, socket, sys
link = socket.socket(socket.AF_UNIX)
link.connect(sys.argv[1])
lines, replies = link.makefile("rw"), []
for name, arguments in [("qmp_capabilities", {}), *json.loads(sys.argv[2])]:
    print(json.dumps({"execute": name, "arguments": arguments}), file=lines, flush=True)
    replies.append(next(r for r in map(json.loads, lines) if r.keys() & {"return", "error"}))
json.dump(replies[1:], sys.stdout)
"""


class Qemu:
    def __init__(self, host, name, *arguments):
        """A dict among the arguments is passed as JSON."""
        self._host, self._socket = host, f"/run/{name}/qemu.monitor"
        self.argv = [
            *("qemu-system-x86_64", "-name", f"{name},debug-threads=on", "-accel", "kvm"),
            *("-nodefaults", "-display", "none", "-daemonize", "-pidfile", f"/run/{name}/pid"),
            *("-qmp", f"unix:/run/{name}/qmp,server=on,wait=off"),
            *("-qmp", f"unix:{self._socket},server=on,wait=off"),
            *(json.dumps(each) if isinstance(each, dict) else each for each in arguments),
        ]
        # Gluster's library keeps a copy of stderr, for which ssh would wait.
        start = f"{shlex.join(self.argv)} >log 2>&1 || {{ cat log; false; }}"
        self.pid = int(host.sh(f"mkdir /run/{name}; cd /run/{name}; {start}; cat pid"))

    def replies(self, *commands):
        """Each command is a name and its arguments. A reply holds "return" or "error"."""
        client = ("python3", "-Sc", _CLIENT, self._socket, json.dumps(commands))
        return json.loads(self._host.sh(shlex.join(client)))

    def qmp(self, command, **arguments):
        (reply,) = self.replies((command, arguments))
        assert "return" in reply, reply
        return reply["return"]

    def stop(self):
        self._host.sh(f"kill {self.pid}; tail --pid {self.pid} -f /dev/null")


def open_flags(host, pid):
    """The flags with which a process has each of its files in /srv open."""
    lines = host.sh(f"""
        cd /proc/{pid}; find fd -lname '/srv/*' -printf '%f %l\\n' | while read fd path; do
            {{ read; read _ flags; }} <fdinfo/$fd; echo $path $flags
        done
    """)
    return {path: int(flags, 8) for path, flags in map(str.split, lines.splitlines())}


def without_zeros(tree):
    """Shrinks a reply for a fixture. The counters that vmtop requires stay."""
    if isinstance(tree, list):
        return [without_zeros(each) for each in tree]
    if not isinstance(tree, dict):
        return tree
    unused = ("zone_", "unmap_", "invalid_", "failed_", "account_", "discard-", "timed_")
    return {k: without_zeros(v) for k, v in tree.items() if v or not k.startswith(unused)}
