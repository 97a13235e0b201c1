"""Saves a table's columns and sort order, preserving the rest of the config file."""

import os
from collections.abc import MutableMapping
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from vmtop.config.config import Config
from vmtop.config.reader import fold
from vmtop.config.text import read_text_file
from vmtop.errors import VmtopError
from vmtop.recording.newfile import whole_file


def _key_as_written(table: MutableMapping[str, Any], name: str) -> str:
    return next((key for key in table if fold(key) == name), name)


def save_layout(config: Config, table_id: str) -> None:
    if config.path is None:
        raise VmtopError("there is no config file to save to")
    path = os.path.realpath(config.path)  # Preserves a symlink, as into a dotfiles repository.
    columns = list(config.columns.get(table_id, ()))
    try:
        document = tomlkit.parse(read_text_file(path) if os.path.exists(path) else "")
        for name, value in (("columns", columns), ("sort", config.sort.get(table_id))):
            section = document.setdefault(_key_as_written(document, name), tomlkit.table())
            if value:
                section[_key_as_written(section, table_id)] = value
            else:
                section.pop(_key_as_written(section, table_id), None)
        os.makedirs(os.path.dirname(path), exist_ok=True)
    except (TOMLKitError, TypeError, AttributeError) as error:
        raise VmtopError(f"not saved, because {path} now has a mistake: {error}") from error
    except OSError as error:
        raise VmtopError(f"cannot write {path}: {error.strerror}") from error
    with whole_file(path, force=True) as file:
        file.write(document.as_string().encode())
