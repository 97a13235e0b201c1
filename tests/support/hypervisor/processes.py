"""QEMUs in the nested host that libvirt does not manage."""

import shlex


def start_qemu(host, name, *arguments):
    """Returns its pid."""
    output = host.sh(f"""
        qemu-system-x86_64 -accel kvm -nodefaults -display none -name {name},debug-threads=on \\
            -qmp unix:/run/{name}.qmp,server,nowait -pidfile /run/{name}.pid -daemonize \\
            {shlex.join(arguments)}
        cat /run/{name}.pid
    """)
    return int(output)
