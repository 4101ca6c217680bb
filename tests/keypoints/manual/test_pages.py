"""Every page of the manual is found, and its links, commands and Python blocks are tried.

A page's fenced blocks run in order, in a folder that holds the files which the manual speaks of (`desk`), and with the
variables that it takes as given (`givens`). A new page may use any of them.
"""

import argparse
import inspect
import os
import pkgutil
import re
import shlex
import sys
import tomllib
import warnings
from pathlib import Path
from unittest import mock
from urllib.parse import unquote, urlsplit

import pytest
import typer
from markdown_it import MarkdownIt

import digitus
from digitus.cli import app

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OTHERS_PROGRAMS = {"pip", "kaggle", "unzip"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens(page, *kinds):
    blocks = MarkdownIt().enable("table").parse(page.read_text("utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ())) if token.type in kinds]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}  # as GitHub makes them


def commands(block):
    """Yield the words of each command. A block with no language may hold output instead."""
    for line in block.content.replace("\\\n", "").splitlines():
        if block.info in ("sh", "bash") or (not block.info and re.match(r"(digitus|python|torchrun|make) ", line)):
            yield from filter(None, [shlex.split(line, comments=True)])


def find_command(words):
    """Return the command that some words after `digitus` name, and the rest of them."""
    command = typer.main.get_command(app)
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def parse_script(script, words):
    """Run a benchmark until its own parser has accepted the arguments."""
    parse = argparse.ArgumentParser.parse_args
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    absent = {re.match(r"\w+", name)[0] for name in {*extras["benchmarks"]} - {*extras["dev"]}} - sys.modules.keys()
    with pytest.MonkeyPatch.context() as patch, mock.patch.dict(os.environ):
        patch.setattr(argparse.ArgumentParser, "parse_args", lambda parser: (parse(parser), sys.exit("parsed")))
        for name in absent:
            patch.setitem(sys.modules, name, mock.MagicMock())
        status, _, error = script(*words)
    assert status == "parsed", error


@each_page
def test_links_lead_to_files_and_headings(page):
    for token in tokens(page, "link_open", "image"):
        link = urlsplit(token.attrs.get("href") or token.attrs["src"])
        if not link.scheme:
            target = page.parent / unquote(link.path) if link.path else page
            assert target.exists(), link.geturl()
            assert not link.fragment or unquote(link.fragment) in anchors(target), link.geturl()


def test_the_readme_leads_to_every_page():
    linked = {ROOT / token.attrs["href"] for token in tokens(PAGES[0], "link_open")}
    assert set(PAGES[1:]) <= linked


@each_page
def test_commands_and_functions_that_the_prose_names_exist(page):
    for code in (token.content for token in tokens(page, "code_inline")):
        if code.startswith("digitus "):
            command, words = find_command(code.split()[1:])
            options = {"--help", *(name for option in command.params for name in option.opts + option.secondary_opts)}
            assert {word for word in words if word.startswith("--")} <= options, code
        elif call := re.fullmatch(r"digitus\.(\w+)\(([\w, *]*)\)", code):
            parameters = list(inspect.signature(getattr(digitus, call[1])).parameters)
            assert len(call[2].split(",")) <= len(parameters), code
        elif name := re.match(r"digitus(\.\w+)+", code):
            assert pkgutil.resolve_name(name[0]), code


def test_the_reference_pages_leave_out_no_command_or_setting():
    names, pages = find_command([])[0].commands, {page.stem: page.read_text("utf-8") for page in PAGES}
    assert [name for name in names if f"[`{name}`](" not in pages["commands"]] == []
    assert [name for name in names if f"`digitus.{name}" not in pages["python"]] == []
    both = pages["commands"] + pages["experiments"]
    settings = [option.name for option in names["train"].params if option.name != "data"]
    assert [name for name in settings if not re.search(f"`(--)?{name.replace('_', '[-_]')}\\b", both)] == []


@pytest.mark.parametrize("page", [page for page in PAGES if tokens(page, "fence")], ids=lambda page: page.name)
def test_the_commands_and_code_run(page, desk, givens, command, script):
    source = " ".join(" ".join(file.read_text("utf-8") for file in (ROOT / "src").rglob("*.py")).split())
    for block in tokens(page, "fence"):
        if block.info == "python" and not (
            page.stem in ("backpropagation", "ctc") and " ".join(block.content.split()) in source
        ):
            with warnings.catch_warnings():
                exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), givens)
        for program, *words in commands(block):
            if program == "make":
                assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
            elif program == "python" and words[0].startswith("benchmarks/"):
                parse_script(script, words)
            elif program == "torchrun" or (program == "digitus" and re.search("benchmarks|^lerobot|^ros", page.stem)):
                found, words = find_command(words[words.index("digitus") + 1 :] if program == "torchrun" else words)
                found.make_context("digitus", words)
            elif program not in OTHERS_PROGRAMS:
                words = [str(path) for word in words for path in (sorted(Path().glob(word)) if "*" in word else [word])]
                status, _, error = {"digitus": command, "python": script}[program](*words)
                assert status == 0, f"{program} {shlex.join(words)}\n{error}"
