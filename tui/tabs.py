"""The names and titles of the views, grouped by tab."""

TABS = {
    "Overview": {"overview": "Overview", "findings": "Findings"},
    "VMs": {
        "vms": "Load",
        "setup": "Setup",
        "storage": "Storage",
        "jobs": "Jobs",
        "containers": "Containers",
        "memory": "Memory",
        "health": "Health",
    },
    "Disks": {"disks": "iostat -x", "blockmap": "Block map", "stores": "Stores"},
    "Net": {
        "net": "Links",
        "paths": "Paths",
        "endpoints": "Endpoints",
        "routes": "Routes",
        "drops": "Drops",
    },
    "KVM": {"kvm": "Exits", "vcpus": "By vCPU", "runq": "Run queue"},
    "Latency": {"latency": "Heatmap", "waterfall": "Waterfall"},
    "Host": {"host": "Sources", "cores": "Cores", "processes": "Processes", "capacity": "Capacity"},
    "Events": {"events": "Timeline", "kernel": "Kernel log"},
    "Trace": {"trace": ""},
    "Profile": {
        "profile": "Flame graph",
        "symbols": "Symbols",
        "locks": "Locks",
        "syscalls": "System calls",
    },
}
VM_VIEWS = {
    "vm": "Activity",
    "vm-latency": "Latency",
    "vm-disks": "Disks",
    "vm-net": "Network",
    "vm-setup": "Setup",
}
VIEW_NAMES = tuple(name for views in TABS.values() for name in views)
HOME = VIEW_NAMES[0]


def siblings(view: str) -> dict[str, str]:
    return next(views for views in (*TABS.values(), VM_VIEWS) if view in views)
