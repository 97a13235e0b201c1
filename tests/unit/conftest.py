"""Keeps the unit tier runnable anywhere: its tests may neither call `need` nor skip."""

import pytest

from tests.support import needs


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    """Setting this before any fixture runs covers fixtures of every scope."""
    needs.in_unit_test = True
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown():
    try:
        return (yield)
    finally:
        needs.in_unit_test = False


def _fail_if_skipped(report):
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = "A unit test may not skip. Move it to tests/lab."
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))
