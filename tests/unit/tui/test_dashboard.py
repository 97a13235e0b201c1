"""The real Textual app, driven by its pilot."""

import asyncio
import contextlib
import queue
import re

import pytest
from textual import events

from tests.support.samples import busy_host, live_feed, sample, steady_host, text_of
from vmtop.config.config import Config
from vmtop.errors import VmtopError
from vmtop.fields.tables import TABLES
from vmtop.sample.core import Reading
from vmtop.sample.vms import Vms
from vmtop.sample.wire.tree import Flattener
from vmtop.themes.styles import Styles
from vmtop.tui.app import VmtopApp
from vmtop.tui.drawing.help import Here, help_lines
from vmtop.tui.headless import settled_page
from vmtop.tui.page import page_of
from vmtop.tui.screens.host import HostScreen
from vmtop.tui.state import ViewState


class Session:
    def __init__(self):
        self.requests, self._samples = [], queue.Queue()
        feed = live_feed([], self.requests.append)
        self.app = VmtopApp(HostScreen(feed, ViewState(Config())), Styles("dark"))
        self.app.first.call_on_change(self.app.wake)
        feed.live.listen(map(Flattener(), self._feed()))

    def _feed(self):
        for item in iter(self._samples.get, None):
            if isinstance(item, Exception):
                raise item
            yield item
            self._samples.task_done()

    async def send(self, *samples):
        for each in samples:
            self._samples.put(each)
        await asyncio.wait_for(asyncio.to_thread(self._samples.join), 60)
        await self.app.first.work()
        await settled_page(self.pilot)

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await settled_page(self.pilot)

    @property
    def text(self):
        """What Textual has on its screen."""
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    def order(self):
        return re.findall(
            r"^│[▸ ][~! ](\S+) +(?:victim |culprit )?running", self.text, re.MULTILINE
        )

    def selected(self):
        return re.search(r"▸[~! ](\S+)", self.text)[1]


@contextlib.asynccontextmanager
async def running(*samples, size=(80, 24)):
    session = Session()
    async with session.app.run_test(size=size) as session.pilot:
        await session.send(*(samples or map(steady_host, (1, 2, 3))))
        try:
            yield session
        finally:
            session._samples.put(None)
            # A real exit does this before it removes the widgets, and `run_test` only afterwards.
            session.app.workers.cancel_all()


async def test_the_overview_is_complete_at_80_by_24():
    async with running() as ui:
        for part in (
            "hv-9",
            "3 VMs",
            "08:00:03 UTC",
            "CPU",
            "40G/64G",
            "io 31.0",
            "r_await",
            "%util",
        ):
            assert part in ui.text
        assert re.search(r"db-1 +running +1 +90\.0 +1\.8 .* 100 .* 3\.0ms +13K +790", ui.text)
        assert re.search(r"sda +200 +800K +2\.5ms .* 40\.0 +2\.0ms +[▁-█]+", ui.text)
        assert re.search(r"db-1 +HLT +700 .* br0 +8\.8K +3\.9K", ui.text)


@pytest.mark.parametrize(
    ("key", "pattern"),
    [
        ("2", r"db-1 CPU% 90\.0"),
        ("3", r"sda IOPS 200"),
        ("4", r"(?s)vxlan7 +7 +239\.1\.1\.7 +4789 +eth0.*52:54:00:00:00:00 +tap0 .* db-1"),
        ("5", r"db-1 +790 +ftrace"),
        ("6", r"sda +disk +200 +2\.0ms +2\.0ms +2\.0ms"),
        ("7", r"diskstats +ok"),
    ],
)
async def test_each_pane_has_a_full_view(key, pattern):
    async with running() as ui:
        await ui.press(key)
        assert re.search(pattern, ui.text)


async def test_the_selection_stays_on_its_vm_when_rows_reorder():
    async with running(
        busy_host(1, {"a": 0, "b": 0, "c": 0}), busy_host(2, {"a": 0.9, "b": 0.5, "c": 0.1})
    ) as ui:
        await ui.press("down")
        assert (ui.order(), ui.selected()) == (["a", "b", "c"], "b")
        await ui.send(busy_host(3, {"a": 1.4, "b": 0.6, "c": 1.0}))
        assert (ui.order(), ui.selected()) == (["c", "a", "b"], "b")
        await ui.send(busy_host(4, {"a": 1.5, "c": 1.9}))
        assert ui.selected() == "a"


async def test_enter_opens_a_vm_with_history_for_each_part():
    async with running() as ui:
        await ui.press("j", "enter")
        assert "web-1 running" in ui.text
        for row in (r" 0 .*45\.0 ", r"vda .*100 ", r"tap1 "):
            assert re.search(row + r".*[▁-█]{2}", ui.text)
        await ui.send(steady_host(4, ["db-1"]))
        assert "does not run now" in ui.text
        await ui.press("escape")
        assert ui.order() == ["db-1"]


async def test_sorting():
    names = ["vm-10", "vm-2", "vm-1"]
    async with running(steady_host(1, names), steady_host(2, names)) as ui:
        await ui.press("<", "<", "<")
        assert "NAME▲" in ui.text
        assert ui.order() == ["vm-1", "vm-2", "vm-10"]
        await ui.press("P", "r")
        assert "▲CPU%" in ui.text
        await ui.press("r")
        assert ui.order() == names


async def test_the_filter_takes_keys_as_text():
    async with running() as ui:
        await ui.press("/", "W", "e", "q", "backspace", "b", "enter")
        assert ui.order() == ["web-1", "web-2"]
        await ui.press("/", "z", "enter")
        assert 'Nothing matches "Webz"' in ui.text
        await ui.press("escape")
        assert len(ui.order()) == 3


async def test_pause_freezes_the_screen_and_loses_no_history():
    async with running() as ui:
        await ui.press("space")
        frozen = ui.text.splitlines()
        await ui.send(steady_host(4), steady_host(5))
        assert re.search("PAUSED 2s ago .* 08:00:03", ui.text)
        assert ui.text.splitlines()[1:-2] == frozen[1:-2]
        await ui.press("space")
        assert "08:00:05" in ui.text
        assert re.search(r"db-1 .* [▁-█]{4} ", ui.text)


async def test_changing_the_interval():
    async with running() as ui:
        await ui.press("+", "-", "-", "d", "3", "enter", "d", "x", "enter")
        assert [request.interval_s for request in ui.requests] == [2, 1, 0.5, 3]
        assert "LIVE 3s" in ui.text
        assert '"x" is not a number of seconds' in ui.text


async def test_every_iostat_column_can_be_reached_at_80_columns():
    async with running() as ui:
        await ui.press("3")
        titles = set()
        for _ in range(6):
            titles |= set(ui.text.replace("▼", " ").split())
            await ui.press("right")
        assert {f.title for f in TABLES["disks"].fields if f.unit.numeric} <= titles


def test_help_explains_every_column():
    for table in TABLES.values():
        text = text_of(help_lines(Here(None, (), ()), table.title, 1000))
        for field in table.fields:
            assert re.search(
                rf"{re.escape(field.title)} +{re.escape(field.help.replace('`', ''))}", text
            )


async def test_help_begins_with_the_sorted_column_and_searches_the_rest():
    async with running() as ui:
        await ui.press("greater_than_sign")
        assert "STEAL%: Time in which a vCPU" in ui.text.splitlines()[-1]
        await ui.press("?")
        assert re.search(r"The sorted column.*\n│ STEAL% +Time in which", ui.text)
        await ui.press("/", *"merged", "enter")
        assert "STEAL%" not in ui.text
        await ui.press("3")
        assert "r_await" in ui.text
        assert "Help" not in ui.text


@pytest.mark.parametrize("keys", [(), ("?",), ("2", "o"), ("/", "w")])
async def test_a_saved_page_is_what_textual_shows(keys):
    names = [f"web-{number}" for number in range(30)]
    async with running(steady_host(1, names), steady_host(2, names)) as ui:
        await ui.press(*keys)
        assert [strip.text for strip in page_of(ui.app)] == ui.text.split("\n")


@pytest.mark.parametrize(
    ("typed", "pattern"),
    [
        ("web-2", "web-2 running"),
        ("52:54:00:00:00:01", "(?s)tap1.*VERDICT"),
        ("kernel log", "─ Kernel log ─"),
        ("next theme", "Theme: light"),
    ],
)
async def test_the_palette_finds_vms_addresses_views_and_actions(typed, pattern):
    async with running() as ui:
        await ui.press("ctrl+p", *typed)
        async with asyncio.timeout(60):
            while not any(typed in line.lower() for line in ui.text.splitlines()[4:6]):
                await ui.pilot.pause()
            while len(ui.app.screen_stack) > 1:
                await ui.press("enter")
            while not re.search(pattern, ui.text):
                await ui.pilot.pause()


def place_of(text, word):
    y, line = next((y, line) for y, line in enumerate(text.splitlines()) if word in line)
    return line.index(word), y


async def test_the_mouse_selects_sorts_opens_and_switches_tabs():
    async with running() as ui:

        async def click(word, times=1):
            await ui.pilot.click(offset=place_of(ui.text, word), times=times)
            await ui.press()

        await click("web-1")
        assert ui.selected() == "web-1"
        await click("NAME")
        await click("NAME")
        assert ui.order() == ["web-2", "web-1", "db-1"]
        await click("db-1", times=2)
        assert "db-1 running" in ui.text
        await click("Setup")
        assert "Accelerator" in ui.text
        await click("Events")
        assert "─ Events ─" in ui.text


async def test_the_wheel_scrolls_and_the_timeline_seeks():
    names = [f"vm-{number}" for number in range(50)]
    async with running(*(steady_host(tick, names) for tick in range(1, 12))) as ui:
        first = ui.order()[0]
        ui.app.post_message(
            events.MouseScrollDown(None, *place_of(ui.text, first), 0, 0, 0, False, False, False)
        )
        await ui.press()
        assert first not in ui.order()
        assert ui.selected() == ui.order()[0]
        await ui.press("space")
        await ui.pilot.click(offset=(0, 22))
        await ui.press()
        assert "08:00:02 UTC" in ui.text.splitlines()[0]


async def test_ten_vms_show_at_80_by_24():
    names = [f"vm-{number}" for number in range(50)]
    async with running(steady_host(1, names), steady_host(2, names)) as ui:
        await ui.press("space")
        assert len(ui.order()) >= 10


async def test_the_footer_says_what_space_would_do():
    async with running() as ui:
        assert "Space pause" in ui.text.splitlines()[-1]
        await ui.press("space")
        assert "Space play" in ui.text.splitlines()[-1]


async def test_a_long_list_scrolls_and_survives_a_resize():
    names = [f"vm-{number}" for number in range(200)]
    async with running(steady_host(1, names), steady_host(2, names)) as ui:
        await ui.press("G")
        assert "of 200" in ui.text
        for size in ((20, 5), (200, 60), (80, 24)):
            await ui.pilot.resize_terminal(*size)
            await settled_page(ui.pilot)
            assert ui.selected() == "vm-199"


async def test_names_are_neither_markup_nor_escapes():
    names = ["web[prod]", "vm[/x]", "a\x1b[2Jb"]
    async with running(steady_host(1, names), steady_host(2, names)) as ui:
        assert ui.order() == ["web[prod]", "vm[/x]", "a\\x1b[2Jb"]


async def test_no_vm_is_said_to_be_missing_while_more_are_looked_for():
    async with running(sample(0, vms=Reading(1, status="starting", data=Vms({})))) as ui:
        assert "Looking for VMs" in ui.text
        assert "0+ VMs" in ui.text
        assert "doctor` checks" not in ui.text


async def test_an_empty_host_gets_a_helpful_screen():
    denied = Reading(1, status="denied", detail="tracing needs root", fix="vmtop --sudo")
    async with running(sample(1, vms=Vms({}), ftrace=denied)) as ui:
        for words in (
            "No VM runs on this host",
            "vmtop doctor",
            "tracing needs root",
            "vmtop --sudo",
        ):
            assert words in ui.text


async def test_the_end_of_the_agent_is_shown():
    async with running() as ui:
        ui._samples.put(VmtopError("the agent has ended: killed by signal 9"))
        async with asyncio.timeout(60):
            while "STALE" not in ui.text:
                await ui.pilot.pause()
        assert "killed by signal 9" in ui.text


@pytest.mark.parametrize("key", ["q", "ctrl+c", "f10"])
async def test_quitting(key):
    async with running() as ui:
        await ui.press(key)
        assert ui.app.return_code == 0
