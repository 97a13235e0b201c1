"""Config files as people save them, their mistakes, and the column chooser."""

import re

import pytest

from scripts.reference import DOCS
from tests.support.dashboard import Dashboard
from tests.support.samples import live_feed, steady_host
from vmtop.cli.parser import parse_arguments
from vmtop.config.loading import load_config
from vmtop.errors import VmtopError
from vmtop.fields.field import Level
from vmtop.fields.vms import VMS
from vmtop.themes.palettes import THEMES
from vmtop.themes.styles import Styles

TEXT = """# Mine.
theme = "dusk"
interval = 2
qmp = ["a.qmp"]
hosts = ["hv1", "root@hv2"]

[columns]
vms = ["rss_bytes", "CPU%"]

[sort]
vms = "pid"

[thresholds.vms]
cpu_pct = [40, 80]

[themes.dusk]
base = "light"
accent = "#AA00ff"
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "vmtop").mkdir()
    themes, table = THEMES.copy(), vars(VMS).copy()
    yield tmp_path / "vmtop/config.toml"
    for changed, before in ((THEMES, themes), (vars(VMS), table)):
        changed.clear()
        changed.update(before)


def table_screen(*keys):
    table_screen = Dashboard(live_feed(map(steady_host, (1, 2))), Styles("dark"), load_config(None))
    for key in keys:
        table_screen.page(100, 30)
        table_screen.press(key)
    return table_screen


def test_a_column_may_be_named_by_its_former_title(path):
    path.write_text('[columns]\nvms = ["BECAUSE"]\ndisks = ["INFL"]')
    assert load_config(None).columns == {"vms": ("state_reason",), "disks": ("in_flight",)}


def titles(table_screen):
    return next(line for line in table_screen.text(100, 30).split("\n") if "NAME" in line).split()[
        1:
    ]


@pytest.mark.parametrize(
    "raw",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.upper()
        .replace("A.QMP", "a.qmp")
        .replace("HV", "hv")
        .replace("ROOT", "root")
        .replace("_", "-")
        .encode(),
    ],
    ids=["plain", "BOM and CRLF", "capitals and hyphens"],
)
def test_every_setting_takes_effect(path, raw):
    path.write_bytes(raw)
    arguments = parse_arguments([])
    assert (arguments.theme, arguments.interval_s, arguments.hosts) == ("dusk", 2, [])
    assert arguments.qmp == [str(path.parent / "a.qmp")]
    assert parse_arguments(["--fleet"]).hosts == ["hv1", "root@hv2"]
    assert (THEMES["dusk"].rgb.accent, THEMES["dusk"].rgb.ok) == ("#aa00ff", THEMES["light"].rgb.ok)
    shown = table_screen("2")
    assert titles(shown)[:3] == ["NAME", "RSS", "CPU%"]
    rows = shown.screen.table.listing.rows
    assert [(row.name, VMS.level(row)) for row in rows] == [
        ("web-2", Level.NORMAL),
        ("web-1", Level.WARNING),
        ("db-1", Level.CRITICAL),
    ]


def test_the_command_line_wins(path):
    path.write_text(TEXT)
    arguments = parse_arguments(["--theme", "dark", "dump", "-d", "1"])
    assert (arguments.theme, arguments.interval_s) == ("dark", 1)


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("interval", "intervall", "line 3: 'intervall' is no key; the nearest is 'interval'"),
        ("= 2", '= "2h"', "line 3: interval must be a number of seconds from 0.1 to 3600"),
        ("= 2", "= nan", "line 3: interval must be a number"),
        ("= 2", "= 2\nInterval = 3", "line 4: interval is given twice"),
        ('"dusk"', '"drak"', "line 2: 'drak' is no theme; the nearest is 'dark'"),
        ('"dusk"', "dusk", "line 2: Invalid value"),
        (
            ' "CPU%"',
            '\n  "steel_pct"',
            "line 9: 'steel_pct' is no column of vms; the nearest is 'steal_pct'",
        ),
        ('vms = "pid"', 'vm = "pid"', "line 11: 'vm' is no table; the nearest is 'vms'"),
        ("[40, 80]", "[80, 40]", "line 14: thresholds.vms.cpu_pct must be a number, or"),
        ("cpu_pct", "state", "line 14: state is no number"),
        ("accent", "acent", "line 18: 'acent' is no colour role; the nearest is 'accent'"),
        ("#AA00ff", "red", "line 18: themes.dusk.accent must be a colour"),
        ("= 2", '= "1,500"', "line 3: 1,500 may mean 1.5 or 1500"),
        ("[40, 80]", "nan", "line 14: thresholds.vms.cpu_pct must be a number"),
        ("interval", "delay", "line 3: 'delay' is no key; the key for that is 'interval'"),
        ('"dusk"', '""', "line 2: '' is no theme; choose from dark, light"),
        ("Mine", "M\udce4ne", "line 1: this is not UTF-8"),
    ],
)
def test_a_mistake_names_its_line_and_the_nearest_key(path, right, wrong, words):
    path.write_text(TEXT.replace(right, wrong, 1), errors="surrogateescape")
    with pytest.raises(VmtopError) as caught:
        load_config(None)
    assert str(caught.value).startswith(f"{path}, {words}")


@pytest.mark.parametrize(
    ("right", "wrong", "line", "words"),
    [
        ('"dusk"', "“dusk”", 2, "“ is a typographic quote"),
        ('"dusk"', '"dusk”', 2, "” is a typographic quote"),
        ('"dusk"', "dusk", 2, "text needs quotes"),
        ('"dusk"', '"dusk', 2, "a quote is not closed"),
        ('"dusk"', "'dusk", 2, "a quote is not closed"),
        ("theme =", "theme\xa0=", 2, "no-break space (U+00A0)"),
        ("theme =", "theme:", 2, "with = and not :"),
        ("interval", "\ufeffinterval", 3, "U+FEFF"),
        ("= 2", "= 0,5", 3, "a decimal takes a point"),
        ("= 2", "= 2s", 3, "a number with a unit needs quotes"),
        ("= 2", "= 2\ninterval = 3", 4, "interval is given twice"),
        ("[sort]", "[columns]", 10, "[columns] is given twice"),
        ("# Mine.", "; Mine.", 1, "a comment begins with #"),
        ("# Mine.", "```toml", 1, "Markdown"),
        ("# Mine.", "[vmtop]", 1, "delete this line"),
        ('"a.qmp"]', '"a.qmp"', 4, "has no closing ]"),
        ('"hv1", ', '"hv1" ', 5, "a comma is missing"),
        ('"hv1", "root@hv2"', "hv1, hv2", 5, "text needs quotes"),
        ('"rss_bytes", "CPU%"', '"rss_bytes, pid"', 8, "each item of a list has its own quotes"),
        ('vms = "pid"', "interval = 5", 11, "it stands under [sort], and belongs above"),
        ('base = "light"', 'hosts = ["a"]', 17, "it stands under [themes.dusk]"),
        ("thresholds.vms", "thresholds", 14, "as in [thresholds.vms]"),
        ("themes.dusk", "themes", 17, "goes under [themes.NAME]"),
        ('"#AA00ff"', "#AA00ff", 18, "a colour needs quotes"),
    ],
)
def test_a_mistake_names_its_real_cause(path, right, wrong, line, words):
    path.write_text(TEXT.replace(right, wrong, 1))
    with pytest.raises(VmtopError) as caught:
        load_config(None)
    assert str(caught.value).startswith(f"{path}, line {line}: ")
    assert words in str(caught.value)


def test_numbers_may_have_their_units(path):
    path.write_text(TEXT.replace("= 2", '= "500ms"').replace("[40, 80]", '["40%", "80 %"]'))
    assert load_config(None).interval_s == 0.5
    rows = live_feed(map(steady_host, (1, 2))).position.frame.vms
    assert list(map(VMS.level, rows)) == [Level.CRITICAL, Level.WARNING, Level.NORMAL]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"], ids=["BOM", "no BOM"])
def test_utf_16_is_refused_by_name(path, encoding):
    path.write_bytes(TEXT.encode(encoding))
    with pytest.raises(VmtopError, match=r"UTF-16.*; save .* as UTF-8"):
        load_config(None)


@pytest.mark.parametrize(
    ("host", "words"),
    [("hv2,hv3", "one host at a time"), ('"hv2"', "the quotes")],
)
def test_a_mistake_in_a_list_of_hosts(tmp_path, host, words, capsys):
    (tmp_path / "hosts").write_text(f"root@::1\n{host}\n")
    with pytest.raises(SystemExit, match="2"):
        parse_arguments(["--hosts", str(tmp_path / "hosts")])
    assert re.search(f"line 2: .*{words}", capsys.readouterr().err)


def test_the_chooser_saves_columns_and_order_and_keeps_the_rest(path):
    (real := path.with_name("real")).write_text(TEXT.replace("[columns]", "[Columns]  # Few."))
    path.symlink_to(real)
    chosen = table_screen("2", "M", "o", "J", "j", " ", "enter")
    assert chosen.state.message == f"Saved to {path}"
    assert titles(chosen)[:4] == titles(table_screen("2"))[:4] == ["NAME", "CPU%", "▼RSS", "PID"]
    assert path.is_symlink()
    assert all(kept in real.read_text() for kept in ("# Mine.", "[Columns]  # Few.", "#AA00ff"))


def test_esc_undoes_a_choice_and_r_returns_to_the_defaults(path):
    usual = titles(table_screen("2"))
    assert titles(table_screen("2", "o", " ", "escape")) == usual
    assert not path.exists()
    assert titles(table_screen("2", "o", " ", "enter")) == titles(table_screen("2")) != usual
    assert titles(table_screen("2", "o", "r", "enter")) == titles(table_screen("2")) == usual


def test_the_example_in_the_manual_is_valid(path):
    path.write_text((DOCS / "config.md").read_text().split("```")[1].removeprefix("toml"))
    assert load_config(None).sort == {"vms": "steal_pct"}
