"""QEMUs in the nested host that libvirt does not manage, and copies of any VM's files in /proc."""

import json
import shlex

_QMP = """
import json, socket, sys
client = socket.socket(socket.AF_UNIX)
client.connect(sys.argv[1])
stream = client.makefile("rw")
stream.readline()
replies = []
for name, arguments in [["qmp_capabilities", {}], *json.loads(sys.argv[2])]:
    print(json.dumps({"execute": name, "arguments": arguments}), file=stream, flush=True)
    while "event" in (reply := json.loads(stream.readline())):
        pass
    if "error" in reply:
        sys.exit(f"{name}: {reply}")
    replies.append(reply["return"])
print(json.dumps(replies[1:]))
"""
_FILES = ("cgroup", "cmdline", "fd/*", "fdinfo/*", "mountinfo", "stat", "status")


def start_qemu(host, name, *arguments, redirections=""):
    """Returns its pid. Dicts are passed as JSON. One QMP socket is for `qmp`, and one for vmtop."""
    words = [json.dumps(each) if isinstance(each, dict) else each for each in arguments]
    sockets = [f"-qmp unix:/run/{name}.{end},server,nowait" for end in ("qmp", "test")]
    output = host.sh(f"""
        qemu-system-x86_64 -accel kvm -nodefaults -display none -name {name},debug-threads=on \\
            {" ".join(sockets)} -pidfile /run/{name}.pid -daemonize \\
            {shlex.join(words)} {redirections}
        cat /run/{name}.pid
    """)
    return int(output)


def qmp(host, name, *commands):
    """Each command is a name and its arguments. Returns the replies."""
    words = ("python3", "-Sc", _QMP, f"/run/{name}.test", json.dumps(commands))
    return json.loads(host.sh(shlex.join(words)))


def files_of(*pids):
    """The patterns with which `capture` copies what discovery reads of these processes."""
    return [f"/proc/{pid}/{name}" for pid in pids for name in _FILES]
