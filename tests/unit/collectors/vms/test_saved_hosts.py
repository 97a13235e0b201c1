"""Replays what the host tier saved of real VMs."""

import os

import psutil
import pytest

import vmtop
from tests.support import saved_hosts
from tests.support.core import VMTOP, run
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms import cgroups
from vmtop.collectors.vms.discovery import DiscoveryCollector
from vmtop.collectors.vms.guest import Guests
from vmtop.collectors.vms.memory import MemoryReader
from vmtop.collectors.vms.process_reader import ProcessReader
from vmtop.model.storage.images import find_image


@pytest.fixture
def guests_of(tmp_path, monkeypatch):
    def discover(capture):
        fs, guests = HostFs(saved_hosts.unpack(capture, tmp_path)), Guests()
        monkeypatch.setattr(psutil, "PROCFS_PATH", fs.proc)
        DiscoveryCollector(fs, guests).read()
        return {guest.vm.name: guest for guest in guests.all}

    return discover
