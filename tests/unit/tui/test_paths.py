import re

from tests.support.dashboard import Dashboard
from tests.support.samples import live_feed
from tests.support.stepped_network import SteppedNetwork
from vmtop.themes.styles import Styles


def test_the_path_of_the_vm_that_is_cut_off_shows_first():
    net = SteppedNetwork()
    net.vm("db", "tap0"), net.vm("web", "tap1"), net.set("tap1", state="down")
    dashboard = Dashboard(live_feed(net.step() for _ in range(6)), Styles("dark"))
    dashboard.state.view = "paths"
    path = dashboard.text(80, 24).partition(" Path ")[2]
    assert re.search(r"tap1 +cut +tap1 is down", path)
