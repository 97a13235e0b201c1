import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import last_frame, steady_host
from vmtop.export import dump
from vmtop.fields import units
from vmtop.fields.tables import TABLES

CONTRACT = {
    "vms": "name pid state vcpus cpu_pct steal_pct rss_bytes exits_per_s",
    "vm_disks": "vm name reads_per_s writes_per_s await_ms cache_mode",
    "disks": "name reads_per_s writes_per_s read_bytes_per_s write_bytes_per_s read_await_ms "
    "write_await_ms queue_depth in_flight util_pct p99_ms",
    "exits": "vm reason per_s",
    "fdb": "mac device vni remote vm",
    "sources": "name status detail",
}
HOSTILE = ["=cmd|' /C calc'!A0", 'a,"b"\nc', "\x1b]0;owned\x07\x9b31m", "数据库"]


def frame(names=("db-1", "web-1")):
    return last_frame(steady_host(1, names), steady_host(2, names))


def test_json_keeps_the_contract():
    line = dump.json_writer(list(TABLES.values()))(frame())
    record = json.loads(line)
    assert line.count("\n") == 1
    assert (record["time"], record["interval_s"]) == ("2027-01-15T08:00:02.000+00:00", 1)
    assert record["host"] == "hv-9"
    for table, names in CONTRACT.items():
        assert set(names.split()) <= record[table][0].keys()
    assert (record["vms"][0]["cpu_pct"], record["disks"][0]["write_await_ms"]) == (90, None)
    cells = [cell for table in TABLES for row in record[table] for cell in row.values()]
    assert not any(isinstance(cell, list | dict) for cell in cells)


def test_json_keeps_names_whole_and_harmless():
    line = dump.json_writer([TABLES["vms"]])(frame(HOSTILE))
    assert [vm["name"] for vm in json.loads(line)["vms"]] == HOSTILE
    assert line.rstrip("\n").isprintable()


def test_csv_has_one_header_and_no_formulas():
    write, header = dump.csv_writer([TABLES["vms"]]), dump.csv_header([TABLES["vms"]])
    rows = list(csv.DictReader(io.StringIO(header + write(frame(HOSTILE)) * 2)))
    names = ["'=cmd|' /C calc'!A0", 'a,"b"\\nc', "\\x1b]0;owned\\x07\\x9b31m", "数据库"]
    assert [row["name"] for row in rows] == names * 2
    assert (rows[0]["cpu_pct"], rows[0]["user_exits_per_s"]) == ("90.0", "")


def test_csv_of_several_tables_tells_their_rows_apart():
    tables = [TABLES["vms"], TABLES["disks"]]
    text = dump.csv_header(tables) + dump.csv_writer(tables)(frame())
    rows = [(row["table"], row["name"]) for row in csv.DictReader(io.StringIO(text))]
    assert rows == [("vms", "db-1"), ("vms", "web-1"), ("disks", "sda")]


def test_text_passes_no_control_character():
    text = dump.text_writer(list(TABLES.values()), every_column=True)(frame(HOSTILE))
    assert all(line.isprintable() for line in text.split("\n"))
    assert "owned" in text


@pytest.mark.parametrize("unit", [units.RATE, units.BYTES, units.MILLISECONDS, units.PERCENT])
@given(value=st.floats(0, 9999))
def test_numbers_fit_their_column(unit, value):
    assert len(unit.show(value)) <= 5
    assert unit.show(value) != units.UNKNOWN


@pytest.mark.parametrize(
    ("unit", "value", "text"),
    [
        (units.RATE, 0.01, "<0.1"),
        (units.RATE, 999.7, "1.0k"),
        (units.BYTES, 1.5 * 2**30, "1.5G"),
        (units.MILLISECONDS, 0.25, "250us"),
        (units.MILLISECONDS, 1500, "1.5s"),
        (units.PERCENT, None, "-"),
    ],
)
def test_how_numbers_read(unit, value, text):
    assert unit.show(value) == text
