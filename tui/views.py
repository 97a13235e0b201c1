VIEW_NAMES = ("overview", "vms", "disks", "net", "kvm", "latency", "host", "events")
