"""Converts a file for QEMU's -readconfig to the arguments that say the same."""

import re

_SECTION = re.compile(r'\[([\w-]+)(?: "([^"]*)")?\]')
_SETTING = re.compile(r'([\w.-]+) *= *"([^"]*)"')
_FLAGS = {"memory": "m", "smp-opts": "smp"}


def arguments_of(text: str) -> list[str]:
    sections: list[tuple[str, list[tuple[str, str]]]] = []
    for line in map(str.strip, text.split("\n")):
        if section := _SECTION.fullmatch(line):
            sections.append((section[1], [("id", section[2])] if section[2] else []))
        elif sections and (setting := _SETTING.fullmatch(line)):
            sections[-1][1].append((setting[1], setting[2]))
    arguments = []
    for name, settings in sections:
        option = ",".join(f"{key}={value.replace(',', ',,')}" for key, value in settings)
        arguments += [f"-{_FLAGS.get(name, name)}", option]
    return arguments
