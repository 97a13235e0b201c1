"""Starts a nested host to try things in, until it is interrupted or terminated."""

import contextlib
import shlex
import signal

from tests.support.core import Lab
from tests.support.hypervisor.host import Hypervisor

signal.signal(signal.SIGTERM, signal.default_int_handler)
with contextlib.suppress(KeyboardInterrupt), Lab() as lab:
    host = Hypervisor(lab)
    print(f"Log in with: {shlex.join(host.machine.ssh)}", flush=True)
    signal.signal(signal.SIGHUP, lambda *_: host.install())
    print("SIGHUP installs the checkout's source again.", flush=True)
    host.machine.process.wait()
