"""Keeps the unit tier runnable anywhere: its tests may neither call `need` nor skip."""

import pytest

from tests.support import needs


def _forbid_needs():
    needs.forbidden = True
    try:
        return (yield)
    finally:
        needs.forbidden = False


def _fail_if_skipped(report):
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = "A unit test may not skip. Move it to tests/lab."
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield from _forbid_needs()))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _forbid_needs())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _forbid_needs())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))
