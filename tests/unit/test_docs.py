import re
import typing

import pytest

from scripts.reference import DOCS, PAGES
from vmtop.collectors.monitors.libvirt import api
from vmtop.collectors.monitors.qmp.client import Query


@pytest.mark.parametrize("name", PAGES)
def test_generated_pages_are_current(name):
    assert (DOCS / name).read_text() == PAGES[name](), "run `make docs`"


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    readme = DOCS.parent / "README.md"
    for page in (readme, DOCS.parent / "CONTRIBUTING.md", *DOCS.glob("*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert all(f"docs/{page.name}" in readme.read_text() for page in DOCS.glob("*.md"))


def test_the_manual_says_what_every_query_touches():
    calls = [name for name in api.SIGNATURES if re.fullmatch(r"virDomain(?!.*Free).*", name)]
    page = (DOCS / "queries.md").read_text()
    assert [name for name in (*typing.get_args(Query), *calls) if f"`{name}`" not in page] == []
