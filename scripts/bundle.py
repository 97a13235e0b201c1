"""Builds dist/vmtop: one file that includes its own Python. Needs micromamba.

conda-forge's Python runs from any directory and on an old glibc. It is a real interpreter, so the
agent, the writer and sudo start it as they would any other, and no library path leaks to children.
"""

import hashlib
import io
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

TOP = Path(__file__).parents[1]
PYTHON = "3.11"
# sqlite3 must stay: pyroute2 imports it.
_UNUSED = ("test", "idlelib", "tkinter", "turtledemo", "ensurepip", "lib2to3", "pydoc_data")
_UNUSED += ("distutils", "venv", "curses", "dbm", "site-packages", "__pycache__")
_UNUSED += ("config-*", "_tkinter*", "_test*", "_curses*", "readline*", "nis.*")


def _run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)


def _binaries(tree: Path) -> list[Path]:
    return [tree / "bin/python3", *tree.rglob("*.so*")]


def _assemble(work: Path) -> Path:
    conda, tree, library = work / "conda", work / "tree", f"lib/python{PYTHON}"
    _run("micromamba", "create", "-qy", "-p", conda, "-c", "conda-forge", f"python={PYTHON}", "pip")
    shutil.copytree(conda / library, tree / library, ignore=shutil.ignore_patterns(*_UNUSED))
    (tree / "bin").mkdir()
    shutil.copy(conda / "bin/python3", tree / "bin")
    pip = (conda / "bin/python3", "-m", "pip", "--quiet")
    source = shutil.copytree(
        TOP, work / "source", True, shutil.ignore_patterns(".*", "build", "dist")
    )
    _run(*pip, "wheel", "--no-deps", "--wheel-dir", work, source)
    old_wheels = ("--only-binary=:all:", f"--platform=manylinux2014_{platform.machine()}")
    packages = tree / library / "site-packages"
    _run(*pip, "install", *old_wheels, "--no-compile", "--target", packages, *work.glob("*.whl"))
    # glibc loads this when a daemon thread exits at shutdown, and aborts if it is missing.
    shutil.copy(conda / "lib/libgcc_s.so.1", tree / "lib")
    pending = _binaries(tree)
    while pending:  # Copy the libraries that the binaries depend on, transitively.
        for name in re.findall(rb"\0(lib[\w+-]+\.so[\d.]*)(?=\0)", pending.pop().read_bytes()):
            found, bundled = (each / "lib" / name.decode() for each in (conda, tree))
            if found.exists() and not bundled.exists():
                pending.append(Path(shutil.copy(found, bundled)))
    # Hash-based bytecode stays valid when unpacking changes the files' times.
    compiling = ("-m", "compileall", "-qq", "-f", "-j0", "--invalidation-mode=unchecked-hash")
    _run(conda / "bin/python3", *compiling, tree / library)
    return tree


def oldest_glibc(tree: Path) -> str:
    needs = (re.findall(rb"\0GLIBC_2\.(\d+)", each.read_bytes()) for each in _binaries(tree))
    return f"2.{max(int(minor) for each in needs for minor in each)}"


def main() -> int:
    if shutil.which("micromamba") is None:
        sys.exit("the bundle needs micromamba, which fetches its Python")
    with tempfile.TemporaryDirectory() as work:
        tree, archive = _assemble(Path(work)), io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=6) as tar:
            for part in tree.iterdir():
                tar.add(part, part.name)
        glibc = oldest_glibc(tree)
    head = (TOP / "scripts/bundle.sh").read_text()
    digest, lines = hashlib.sha256(archive.getvalue()).hexdigest()[:12], head.count("\n") + 1
    for name, value in (("GLIBC", glibc), ("DIGEST", digest), ("LINES", lines)):
        head = head.replace(f"@{name}@", str(value))
    (output := TOP / "dist/vmtop").parent.mkdir(exist_ok=True)
    output.write_bytes(head.encode() + archive.getvalue())
    output.chmod(0o755)
    print(f"{output}: {output.stat().st_size >> 20} MiB, for glibc {glibc} or later")
    return 0


if __name__ == "__main__":
    sys.exit(main())
