"""The release that the targets refer to, installed from git history beside this one."""

import functools
import subprocess
import sys
from pathlib import Path

COMMIT = "980f999"
ROOT = Path(__file__).parents[1]


@functools.cache
def python() -> str:
    tree = ROOT / "build" / COMMIT
    if not (done := tree / "installed").exists():
        tree.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", COMMIT])
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        subprocess.run([sys.executable, ROOT / "scripts/make_venv.py", tree / "venv"], check=True)
        subprocess.run([tree / "venv/bin/pip", "install", "--quiet", "-e", tree], check=True)
        done.touch()
    return str(tree / "venv/bin/python")


def vmtop() -> tuple[str, ...]:
    return python(), "-P", "-m", "vmtop"
