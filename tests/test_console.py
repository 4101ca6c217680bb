import io
import sys

import pytest
import typer

from digitus.cli import app, main


def commands(group, *words):
    yield words
    for name, command in getattr(group, "commands", {}).items():
        yield from commands(command, *words, name)


@pytest.fixture
def legacy(monkeypatch):
    """Run a command whose output is cp1252, as in a pipe on Windows. Gives its status and all that it printed."""

    def run(*words):
        stream = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr(sys, "stdout", stream)
            patch.setattr(sys, "stderr", stream)
            main(list(words))
        return stop.value.code, stream.buffer.getvalue().decode("cp1252")

    return run


def test_every_help_text_reads_whole_in_cp1252(legacy):
    every = list(commands(typer.main.get_command(app)))
    assert ("digits", "train") in every
    for words in every:
        status, text = legacy(*words, "--help")
        assert status == 0 and "Usage" in text and "\\u" not in text


def test_a_name_that_the_encoding_lacks_is_escaped(legacy, tmp_path):
    status, text = legacy("digits", "predict", str(tmp_path / "数é.png"))
    assert status == 2 and "\\u6570é.png" in text
