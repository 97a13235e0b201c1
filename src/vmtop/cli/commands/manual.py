"""`vmtop manual`: generates the man page from the parser and the key map."""

import argparse
from argparse import ArgumentParser, Namespace

from vmtop import __version__
from vmtop.cli.output import write

SUMMARY = "print the man page"
_FILES = (
    ("$XDG_CONFIG_HOME/vmtop/config.toml", "Theme, interval, columns, thresholds, sockets, hosts"),
)


def add_arguments(parser: ArgumentParser) -> None:
    """This command has no options of its own."""


def run(_: Namespace) -> int:
    from vmtop.cli.parser import make_parser, walk_parsers
    from vmtop.tui.keys import KEYS

    top, *commands = walk_parsers(make_parser())
    common = _options(top)
    lines = [f'.TH VMTOP 1 "" "vmtop {__version__}"', ".SH NAME"]
    lines += [r"vmtop \- the live monitor for KVM hosts", ".SH SYNOPSIS"]
    lines += [r"\fBvmtop\fR [\fICOMMAND\fR] [\fIOPTION\fR]...", ".SH DESCRIPTION"]
    lines += [_roff(top.description or ""), ".SH OPTIONS", *map(_entry, common, common.values())]
    lines.append(".SH COMMANDS")
    for command in commands:
        own = _options(command)
        shared = [term.split()[0].rstrip(",") for term in own if common.get(term) == own[term]]
        also = f" Also takes {', '.join(shared)}." if shared else ""
        lines += [f".SS {_roff(command.prog)}", _roff((command.description or "") + also)]
        lines += [_entry(term, text) for term, text in own.items() if common.get(term) != text]
    lines += [".SH KEYS", *(_entry(key.label, key.help) for key in KEYS)]
    lines += [".SH FILES", *(_entry(*file) for file in _FILES)]
    write("\n".join(lines) + "\n")
    return 0


def _roff(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-")
    return r"\&" + "".join(c if c.isascii() else rf"\[u{ord(c):04X}]" for c in text)


def _entry(term: str, text: str) -> str:
    return f".TP\n\\fB{_roff(term)}\\fR\n{_roff(text)}"


def _options(parser: ArgumentParser) -> dict[str, str]:
    from vmtop.fields.tables import TABLES

    found = {}
    for action in parser._actions:
        if action.dest != "help" and not isinstance(action, argparse._SubParsersAction):
            value = "|".join(action.choices or ()) if not action.metavar else str(action.metavar)
            value = "" if action.nargs == 0 else value or action.dest.upper()
            term = f"{', '.join(action.option_strings)} {value}".strip()
            found[term] = (action.help or "").replace("TABLES", ", ".join(TABLES))
    return found
