"""Applies the config file and the hosts file to the options that the command line omits."""

import argparse
from collections.abc import Container

from vmtop.cli import values
from vmtop.config.loading import load_config
from vmtop.config.text import read_text_file
from vmtop.errors import VmtopError
from vmtop.themes.palettes import THEMES

_COMMANDS_WITHOUT_CONFIG = ("agent", "manual", "completions")


def _parse_host(host: str, place: str) -> str:
    try:
        return values.host(host.strip())
    except argparse.ArgumentTypeError as error:
        raise VmtopError(f"{place}: {error}") from error


def _read_hosts(path: str) -> list[str]:
    lines = enumerate(read_text_file(path).split("\n"), 1)
    words = ((number, line.partition("#")[0].strip()) for number, line in lines)
    if hosts := [_parse_host(word, f"{path}, line {number}") for number, word in words if word]:
        return hosts
    raise VmtopError(f"{path} names no host")


def apply_config(arguments: argparse.Namespace, given: Container[str]) -> None:
    if arguments.command in _COMMANDS_WITHOUT_CONFIG:
        return
    config = arguments.config = load_config(arguments.config_file)
    for name, value in (("theme", config.theme), ("interval_s", config.interval_s)):
        if value is not None and name not in given:
            setattr(arguments, name, value)
    if arguments.theme not in THEMES:
        raise VmtopError(f"--theme {arguments.theme!r} is none of {', '.join(THEMES)}")
    if arguments.fleet and not config.hosts:
        raise VmtopError(f'--fleet needs hosts = ["hv1", "hv2"] in {config.path}')
    listed = _read_hosts(arguments.hosts_file) if arguments.hosts_file else []
    listed += [_parse_host(host, str(config.path)) for host in config.hosts if arguments.fleet]
    arguments.hosts = list(dict.fromkeys((*arguments.hosts, *listed)))
    if not arguments.hosts:  # The sockets in the config file are local paths.
        arguments.qmp = [*arguments.qmp, *config.qmp]
