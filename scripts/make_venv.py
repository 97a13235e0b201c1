"""Make a virtual environment with pip, even with a Python that lacks ensurepip, as Debian's may."""

import hashlib
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
import venv
from pathlib import Path

PIP_WHEEL = "pip-24.3.1-py3-none-any.whl"
PIP_SHA256 = "3790624780082365f47549d032f3770eeb2b1e8bd1f7b2e02dace1afa361b4ed"


def fetch_pip() -> bytes:
    page = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/pip/"
    with urllib.request.urlopen(page, timeout=60) as index:
        link = re.search(rf'href="([^"#]*{re.escape(PIP_WHEEL)})', index.read().decode())
    if link is None:
        raise OSError(f"{page} does not list {PIP_WHEEL}")
    with urllib.request.urlopen(urllib.parse.urljoin(page, link[1]), timeout=60) as download:
        wheel: bytes = download.read()
    if hashlib.sha256(wheel).hexdigest() != PIP_SHA256:
        raise OSError(f"{PIP_WHEEL} has the wrong checksum")
    return wheel


def main(directory: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("vmtop needs Python 3.11 or later. Name one with: make PYTHON=/path/to/python")
    has_ensurepip = importlib.util.find_spec("ensurepip") is not None
    venv.create(directory, with_pip=has_ensurepip, symlinks=True)
    if not has_ensurepip:
        with tempfile.TemporaryDirectory() as scratch:
            wheel = Path(scratch, PIP_WHEEL)
            try:
                wheel.write_bytes(fetch_pip())
            except OSError as error:
                sys.exit(f"Cannot fetch pip: {error}. Install python3-venv instead.")
            install = [f"{wheel}/pip", "install", "--quiet", "--no-index", str(wheel)]
            subprocess.run([f"{directory}/bin/python", *install], check=True)


if __name__ == "__main__":
    main(sys.argv[1])
