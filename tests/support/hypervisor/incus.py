"""Incus and its VMs inside the nested host."""

IN_PROJECT = "incus --project team"
POOL = "/var/lib/incus/storage-pools/default"


def start(host):
    """The pool `default` is a directory. The project `team` shares the default profile."""
    host.sh("""
        # At its start Incus asks an image server for instance types, and gives QEMU a few seconds
        # to list its features.
        systemctl set-property --runtime incus IPAddressDeny=any
        systemctl set-environment INCUS_SKIP_INSTANCE_TYPES=1
        for _ in 1 2 3 4; do
            systemctl restart incus
            if incus info | grep -q "driver: .*qemu"; then break; fi
        done
        incus storage create default dir
        incus project create team -c features.profiles=false
        incus profile device add default root disk path=/ pool=default size=64MiB
    """)


def create(host, name, cpus=1):
    """A VM that boots through a BIOS. Returns the path of its empty root disk."""
    host.sh(f"""
        {IN_PROJECT} init {name} --empty --vm -c security.secureboot=false \\
            -c security.csm=true -c limits.memory=128MiB -c limits.cpu={cpus}
    """)
    return f"{POOL}/virtual-machines/team_{name}/root.img"
