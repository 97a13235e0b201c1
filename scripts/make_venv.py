"""Make a virtual environment with pip, or say what this Python lacks for one."""

import importlib.util
import subprocess
import sys
import venv


def main(directory: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("vmtop needs Python 3.11 or later. Name one with: make PYTHON=/path/to/python")
    if importlib.util.find_spec("ensurepip"):
        venv.create(directory, with_pip=True, symlinks=True)
    elif importlib.util.find_spec("pip"):  # Debian packages both separately from Python.
        venv.create(directory, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", f"{directory}/bin/python"]
        subprocess.run([*pip, "install", "--quiet", "pip"], check=True)
    else:
        sys.exit("This Python has neither ensurepip nor pip. Run: sudo apt install python3-venv")


if __name__ == "__main__":
    main(sys.argv[1])
