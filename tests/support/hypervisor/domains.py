"""KVM guests inside the nested host."""

import shlex

from tests.support.guests import worker


def boot_sector(host, target, io=None, sectors=8, hz=20):
    """Write worker.asm to a device, a file, or anything else that qemu-img can open.

    The target must hold 64 MiB; a file that does not exist is made. With `hz=None` the guest works
    flat out.
    """
    host.write("/tmp/sector", worker(host.lab, io, sectors, hz))
    quoted = shlex.quote(target)
    if target.startswith("/"):
        host.sh(f"""
            [ -e {quoted} ] || truncate -s 64M {quoted}
            dd if=/tmp/sector of={quoted} conv=notrunc,fsync status=none
        """)
    else:
        host.sh(f"qemu-img convert -n -f raw -O raw /tmp/sector {quoted}")


def domain(host, name, devices="", memory_mib=32, boot="", more="", paused=False, balloon="none"):
    """Start a transient libvirt domain. `boot` goes into <os>, and `more` into <domain>."""
    host.write(
        "/tmp/domain.xml",
        f"""<domain type='kvm'>
          <name>{name}</name><memory unit='MiB'>{memory_mib}</memory>{more}
          <os><type machine='pc'>hvm</type>{boot}</os><features><acpi/></features>
          <devices>
            <controller type='usb' model='none'/><memballoon model='{balloon}'/>
            <serial type='file'><source path='/tmp/{name}.log'/></serial>{devices}
          </devices>
        </domain>""",
    )
    host.sh(f"virsh -q create {'--paused' * paused} /tmp/domain.xml")


def disk(source, target="vda", driver="type='raw' cache='none'", more=""):
    """A <disk> element. `source` is a path, or the <source> element of a network disk."""
    kind = (
        "network" if source.startswith("<") else "block" if source.startswith("/dev/") else "file"
    )
    if kind != "network":
        source = f"<source {'dev' if kind == 'block' else 'file'}='{source}'/>"
    return (
        f"<disk type='{kind}'><driver name='qemu' {driver}/>{source}"
        f"<target dev='{target}' bus='virtio'/>{more}</disk>"
    )


def disk_domain(host, name, path, io="write", **work):
    """A domain that works on a file or a device."""
    boot_sector(host, path, io, **work)
    domain(host, name, disk(path))


def linux_domain(host, name, bridge, address, peer, period_s=0.1, interface="", more=""):
    """A Linux guest that pings a peer in its /24 through vhost-net. Waits until it has booted."""
    options = f"console=ttyS0 quiet mitigations=off address={address}/24 peer={peer}"
    boot = (
        "<kernel>/lab/vmlinuz</kernel><initrd>/lab/initrd</initrd>"
        f"<cmdline>{options} period={period_s}</cmdline>"
    )
    nic = (
        f"<interface type='bridge'><source bridge='{bridge}'/><model type='virtio'/>"
        f"<rom enabled='no'/>{interface}</interface>"
    )
    domain(host, name, nic, 192, boot, more)
    host.until(f"grep UP /tmp/{name}.log", f"{name} to boot")
