"""QEMUs in the nested host that libvirt does not manage."""

import shlex

_WRITER = """
exec 3<> <(:)  # To sleep without a fork.
until read -t 1 -u 3; do echo 'qemu-io -d d/virtio-backend "aio_write -q 0 {kib}k"'; done |
    qemu-system-x86_64 -S -accel kvm -m 16 -nodefaults -display none -monitor stdio \\
        -name {name},debug-threads=on -qmp unix:/run/{name}.qmp,server,nowait \\
        -drive if=none,id=vda,file={path},format=raw,cache=none \\
        -device virtio-blk,id=d,drive=vda >/dev/null
"""


def start_qemu(host, name, *arguments):
    """Returns its pid."""
    output = host.sh(f"""
        qemu-system-x86_64 -accel kvm -nodefaults -display none -name {name},debug-threads=on \\
            -qmp unix:/run/{name}.qmp,server,nowait -pidfile /run/{name}.pid -daemonize \\
            {shlex.join(arguments)}
        cat /run/{name}.pid
    """)
    return int(output)


def start_writer(host, name, path, kib=4):
    """A VM that writes to a file or a device once a second.

    QEMU's `qemu-io` command writes for its paused guest, which its counters include. A BIOS would
    spin while a request waits, and starve an emulated host and its servers.
    """
    host.write(f"/tmp/{name}.sh", _WRITER.format(name=name, path=shlex.quote(path), kib=kib))
    host.sh(f"systemd-run -q --unit {name} bash /tmp/{name}.sh")
