"""Released CSV columns keep their places."""

import json
from pathlib import Path

from vmtop.export.csv_columns import columns_of
from vmtop.fields.tables import TABLES

RELEASED = json.loads((Path(__file__).parents[2] / "fixtures/golden/csv-columns.json").read_text())


def test_each_tables_header_begins_with_the_released_one():
    found = {name: columns_of([TABLES[name]])[: len(was)] for name, was in RELEASED.items()}
    assert found == RELEASED


def test_several_tables_have_their_released_columns_first():
    was = {*RELEASED["vms"], *RELEASED["findings"]}
    columns = columns_of([TABLES["vms"], TABLES["stores"], TABLES["findings"]])
    assert set(columns[: len(was)]) == was
    assert "health" in columns
