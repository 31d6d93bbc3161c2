"""In CI, a test that skips for want of a peer, Node or Chromium fails: a broken install must not pass."""

import os
import re

import pytest

INSTALLED_IN_CI = re.compile(r"\b(peers?|node|npm|chromium|playwright|pxr|usd-core|uv)\b", re.IGNORECASE)


def refuse_skip(report):
    is_skip = report.skipped and isinstance(report.longrepr, tuple)
    if os.environ.get("CI") == "true" and is_skip and INSTALLED_IN_CI.search(reason := report.longrepr[2]):
        report.outcome, report.longrepr = "failed", f"{reason}\n.ci/run must install this."
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return refuse_skip((yield))


@pytest.fixture
def small_views(monkeypatch):
    """The encoder plans views as small as `support.CAMERAS`."""
    monkeypatch.setattr("splatpack.optimize.views.plan.SIZE", (128, 96))
