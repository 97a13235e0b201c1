"""Imports in code that neither mypy nor the unit tier runs, including scripts inside strings."""

import re
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
IMPORT = re.compile(r"^(?:.*\"\"\")? *(from (?:vmtop|tests)\S* import (?:\([^)]*\)|.*))", re.M)


@pytest.mark.parametrize("folder", ["tests/lab", "benchmarks", "scripts"])
def test_every_import_of_our_own_code_resolves(folder):
    paths = (CHECKOUT / folder).rglob("*.py")
    found = [(path, statement) for path in paths for statement in IMPORT.findall(path.read_text())]
    assert found
    for path, statement in found:
        exec(compile(statement, f"an import in {path}", "exec"), {})
