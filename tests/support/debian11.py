"""Debian 11's bcc 0.18 with LLVM 11, and its Linux 5.10: the oldest that vmtop's BPF supports."""

import fcntl
import os
import shutil

from tests.support.core import run
from tests.support.needs import need
from tests.support.nested import CACHE

ROOT = CACHE / "debian11"
_LIBRARIES = ("lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu")
_PYTHON = f"""#!/bin/sh
export LD_LIBRARY_PATH={":".join(str(ROOT / each) for each in _LIBRARIES)}
exec {ROOT}/lib/x86_64-linux-gnu/ld-2.31.so {ROOT}/usr/bin/python3.9 "$@"
"""


def _build():
    need("root", "mmdebstrap", "depmod")
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "debian11.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if ROOT.exists():
            return
        shutil.rmtree(partial := CACHE / "debian11.partial", ignore_errors=True)
        run(
            *("mmdebstrap", "--variant=extract", "--include=python3-bpfcc,linux-image-amd64"),
            *('--aptopt=Acquire::Check-Valid-Until "false"', "bullseye", partial),
            "http://deb.debian.org/debian",
        )
        run("depmod", "-b", partial, *os.listdir(partial / "lib/modules"))
        (partial / "platform-python").write_text(_PYTHON)
        (partial / "platform-python").chmod(0o755)
        partial.rename(ROOT)


def kernel():
    """The kernel's directory and release."""
    _build()
    return ROOT, os.listdir(ROOT / "lib/modules")[0]


def use_its_bcc():
    """Shell commands, for a private mount namespace, after which vmtop finds no other bcc."""
    _build()
    need("bcc")
    assert run(ROOT / "platform-python", "-Ic", "import bcc; print(bcc.__version__)") == "0.18.0\n"
    package = run("/usr/bin/python3", "-Ic", "import bcc; print(bcc.__path__[0])").strip()
    return f"""
        mount -t tmpfs none {package}
        mount -t tmpfs none /usr/libexec; cp {ROOT}/platform-python /usr/libexec/
    """
