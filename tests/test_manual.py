"""The manual's commands. Its Python examples are doctests."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

import nlj
from nlj.cli.app import app

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(r"^(?:\$ )?(?:scripts/)?nlj (.*)\n((?:(?!\$ |nlj |scripts/).*\n)*)", re.MULTILINE)


def commands(page):
    for kind, block in re.findall(r"^```(sh|console)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        for line, output in COMMAND.findall(block):
            yield shlex.split(line, comments=True), output if kind == "console" else None


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.name)
def test_commands_run_and_print_what_is_shown(page, run):
    shutil.copytree(ROOT / "examples", "examples")
    for arguments, shown in commands(page):
        if arguments == ["reproduce"]:  # it has a test of its own, and takes a while
            continue
        status, out, err = run(*arguments)
        assert status == 0, err
        assert shown in (None, out), out


def test_every_public_name_and_command_is_listed():
    page = (ROOT / "docs/api.md").read_text()
    names = [*nlj.__all__, *typer.main.get_command(app).commands]
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
