"""The HTML report in a real browser."""

import html
import os

from tests.support.core import run, vmtop
from tests.support.needs import need
from tests.support.samples import probed_host, record

HOSTILE = "<img src=x onerror=document.title='owned'>|*a*"


def test_in_a_browser_a_report_has_its_pictures_and_names_stay_text(tmp_path):
    need("chromium")
    record(tmp_path / "a", [probed_host(tick, (HOSTILE, "web")) for tick in range(1, 9)])
    assert vmtop("report", tmp_path / "a", "-o", tmp_path / "a.html").returncode == 0
    options = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        f"--user-data-dir={tmp_path}/profile",
    ]
    options += [
        f"--disable-{part}"
        for part in ("background-networking", "component-update", "sync", "quic")
    ]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND", *["--no-sandbox"] * (os.geteuid() == 0)]
    page = run("chromium", *options, "--dump-dom", (tmp_path / "a.html").as_uri())
    assert "<img" not in page
    assert "<title>owned" not in page
    assert HOSTILE in html.unescape(page)
    assert all(word in page for word in ("<svg", "vcpu_run", "<path"))
