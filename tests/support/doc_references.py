"""Finds the links, paths, Python names, commands and options in a page that do not exist."""

import ast
import functools
import keyword
import os
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path

from vmtop.cli.parser import make_parser
from vmtop.export.prometheus import METRICS
from vmtop.fields.tables import TABLES

ROOT = Path(__file__).parents[2]
_NOT_SOURCE = re.compile(r"\.(?!ci$).*|__pycache__|build|dist|venv|.*\.egg-info")
_FENCED = re.compile(r"^ *```\w*\n(.*?)^ *```$", re.M | re.S)
_INDENTED = re.compile(r"(?<=\n\n)(?:    .*\n)+")
_FILE_NAME = re.compile(r".+\.(py|c|md|toml|yml|json|service|sh|t?css|asm)")
_OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]*|(?<![\w-])-[a-z]\b")
_NAME = re.compile(r"([A-Za-z_]\w+(?:\.\w+)*)(?:\(.*\))?")


@functools.cache
def _files() -> list[Path]:
    found = []
    for directory, folders, files in os.walk(ROOT):
        folders[:] = [name for name in folders if not _NOT_SOURCE.fullmatch(name)]
        found += [Path(directory, name) for name in (*folders, *files)]
    return found


@functools.cache
def _names() -> set[str]:
    """Every name in the project's Python, and the parts of its one-word strings.

    The strings hold field ids, statuses, and the names of the kernel and of QEMU that vmtop uses.
    Comments and sentences do not count, and neither do test modules, so that a removed name cannot
    survive in them.
    """
    names = {*keyword.kwlist, *(f"vmtop_{metric}" for metric in METRICS)}
    names |= set(re.findall(r"\$\((\w+)\)", (ROOT / "Makefile").read_text()))
    for path in _files():
        if path.suffix != ".py" or path.name.startswith("test_"):
            continue
        names |= {path.stem, path.parent.name}
        for node in ast.walk(ast.parse(path.read_bytes())):
            if not isinstance(node, ast.Constant):
                names |= {getattr(node, part, None) for part in ("id", "name", "attr", "arg")}
            elif isinstance(node.value, str) and " " not in node.value:
                names |= {node.value, *re.findall(r"\w+", node.value)}
    return names


def _anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", _FENCED.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def _broken_links(page: Path, prose: str) -> Iterator[str]:
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / (file or page.name)
        if not target.exists() or (anchor and anchor not in _anchors(target)):
            yield link


def _missing_paths(code: str) -> Iterator[str]:
    """A relative path may start in any folder. Absolute paths and placeholders are skipped."""
    for word in re.findall(r"""(?:^|(?<=[\s"'=]))\.?\w[\w./-]*(?=$|[\s"':,])""", code):
        if ("/" in word or _FILE_NAME.fullmatch(word)) and not re.search(r"\b[A-Z]+[./]", word):
            ending = "/" + word.rstrip("/")
            if not (word.startswith(".venv/") or any(str(p).endswith(ending) for p in _files())):
                yield word


def _resolves(dotted: str) -> bool:
    try:
        pkgutil.resolve_name(dotted)
    except (ImportError, AttributeError):
        return False
    return True


def _missing_in_python(code: str) -> Iterator[str]:
    used = re.findall(r"(?<![\w./-])vmtop(?:\.\w+)+(?::\w+)?(?![\w.]*/)", code)
    for module, names in re.findall(r"from (vmtop[\w.]*) import ([\w, ]+)", code):
        used += [f"{module}.{name.split()[0]}" for name in names.split(",")]
    yield from (name for name in used if not _resolves(name))


def _missing_in_vmtop_command(arguments: str) -> Iterator[str]:
    parser, words = make_parser(), arguments.split()
    while words and re.fullmatch(r"[a-z]+", words[0]) and (commands := _commands_of(parser)):
        if (command := words.pop(0)) not in commands:
            yield f"{parser.prog} {command}"
            return
        parser = commands[command]
    if parser.prog == "vmtop dump" and words and words[0].islower() and words[0][0].isalpha():
        yield from (f"vmtop dump {table}" for table in words[:1] if table not in TABLES)
    for option in _OPTION.findall(arguments):
        if option not in parser._option_string_actions:
            yield f"{parser.prog} {option}"


def _commands_of(parser) -> dict:
    return next((a.choices for a in parser._actions if isinstance(a.choices, dict)), {})


def _options_of(parser) -> set[str]:
    return set(parser._option_string_actions).union(
        *map(_options_of, _commands_of(parser).values())
    )


def _missing_in_commands(line: str) -> Iterator[str]:
    for arguments in re.findall(r"^(?:sudo )?vmtop ((?:\\\||[^|>])*)", line):
        yield from _missing_in_vmtop_command(arguments)
    for targets in re.findall(r"^(?:sudo )?make((?: [a-z-]+)+)", line):
        known = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M)
        yield from (f"make {target}" for target in targets.split() if target not in known)
    for module, arguments in re.findall(r"python3? -m ((?:\w+\.)+\w+)(.*)", line):
        path = ROOT / f"{module.replace('.', '/')}.py"
        path = path if path.exists() else path.with_suffix("") / "__main__.py"
        if not path.exists():
            yield module
        else:
            options = _OPTION.findall(arguments)
            yield from (f"{module} {o}" for o in options if f'"{o}"' not in path.read_text())


@functools.cache
def _options() -> set[str]:
    """The options of vmtop's commands and of the benchmarks."""
    scripts = "".join(path.read_text() for path in (ROOT / "benchmarks").glob("*.py"))
    return _options_of(make_parser()) | set(re.findall(r'"(--[a-z-]+)"', scripts))


def _missing_in_span(span: str) -> Iterator[str]:
    if re.match(r"--[a-z]", span):
        yield from (option for option in _OPTION.findall(span) if option not in _options())
    elif (name := _NAME.fullmatch(span)) and not _FILE_NAME.fullmatch(span):
        parts = name[1].split(".")
        if parts[0] != "vmtop" and name[1] not in _names() and not _names().issuperset(parts):
            yield name[1]


def missing_references(page: Path) -> set[str]:
    """Everything that `page` links to, or names as code, and that the project does not have."""
    text = page.read_text()
    prose = _FENCED.sub("", text)
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose)]
    blocks = [*_FENCED.findall(text), *_INDENTED.findall(prose)]
    lines = [line.partition(" # ")[0].strip() for block in blocks for line in block.splitlines()]
    missing = set(_broken_links(page, prose))
    for span in spans:
        missing.update(_missing_in_span(span))
    for code in (*spans, *lines):
        missing.update(_missing_paths(code), _missing_in_python(code), _missing_in_commands(code))
    return missing
