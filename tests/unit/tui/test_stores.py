import pytest

from tests.support.dashboard import Dashboard
from tests.support.samples import live_feed
from tests.support.stores import production_host


def after(keys):
    return Dashboard(live_feed(map(production_host, (1, 2, 3)))).press(*keys.split())


def test_the_store_in_trouble_is_selected_with_its_vms_and_members():
    text = after("3 V")
    assert "vms degraded: no reply from 10.0.0.3:6804 for 12s" in text
    assert "vms/vm-102-disk-0" in text
    assert "osd     no reply" in text


def test_a_sum_that_lacks_a_vm_is_marked():
    text = after("3 V down down")
    assert ">80" in text
    assert "1 unmeasured, so no shares" in text


@pytest.mark.parametrize("keys", ["6 v", "3 V tab enter"])
def test_the_store_is_in_a_disks_path_and_waterfall(keys):
    assert "rbd vms degraded" in after(keys)


def test_it_fills_any_screen():
    dashboard = Dashboard(live_feed(map(production_host, (1, 2, 3))))
    for keys in ("3 V tab tab", "tab G"):
        dashboard.press(*keys.split())
        for size in ((1, 3), (20, 12), (149, 33), (150, 34), (220, 70)):
            dashboard.check_page(*size)
