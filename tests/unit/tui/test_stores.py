import pytest

from tests.support.samples import live_feed, text_of
from tests.support.stores import production_host
from vmtop.themes.styles import Styles
from vmtop.tui.dashboard import Dashboard
from vmtop.tui.drawing.lines import width_of


def page(keys, size=(80, 24)):
    dashboard = Dashboard(live_feed(map(production_host, (1, 2, 3))), Styles("dark"))
    for key in keys.split():
        dashboard.draw(*size)
        dashboard.press(key)
    return dashboard.draw(*size)


def test_the_store_in_trouble_is_selected_with_its_vms_and_members():
    text = text_of(page("3 V"))
    assert "vms degraded: no reply from 10.0.0.3:6804 for 12s" in text
    assert "vms/vm-102-disk-0" in text
    assert "osd     no reply" in text


def test_a_sum_that_lacks_a_vm_is_marked():
    text = text_of(page("3 V down down"))
    assert ">80" in text
    assert "1 unmeasured, so no shares" in text


@pytest.mark.parametrize("keys", ["6 v", "3 V tab enter"])
def test_the_store_is_in_a_disks_path_and_waterfall(keys):
    assert "rbd vms degraded" in text_of(page(keys))


@pytest.mark.parametrize("width", [1, 20, 80, 149, 150, 220])
@pytest.mark.parametrize("height", [3, 12, 16, 24, 33, 34, 70])
@pytest.mark.parametrize("keys", ["3 V tab tab", "3 V G"])
def test_it_fills_any_screen(keys, width, height):
    assert [width_of(line) for line in page(keys, (width, height))] == [width] * height
