"""The manual's examples run, its links lead somewhere, and it names every option."""

import re
from pathlib import Path

import pytest

from splatpack.cli.main import COMMANDS
from tests import examples
from tests.manual import run_page
from tests.support import run_cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", [*filter(examples.blocks, PAGES)], ids=lambda page: page.name)
def test_examples_run(tmp_path, page):
    run_page(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for name, anchor in re.findall(
        r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`\n]*`", "", prose(page))
    ):
        target = page.parent / name if name else page
        headings = re.findall(r"(?m)^#+ (.*)", prose(target)) if anchor and target.exists() else []
        anchors = [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]
        if not target.exists() or anchor not in ["", *anchors]:
            broken.append(f"{name}#{anchor}")
    assert not broken, " ".join(broken)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_in_the_manual(command):
    known = set(re.findall(r"--[\w-]+", " ".join(page.read_text(encoding="utf-8") for page in PAGES)))
    options = re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", run_cli(command, "--help")[1])
    missing = sorted(set(options) - known)
    assert options and not missing, " ".join(missing)
