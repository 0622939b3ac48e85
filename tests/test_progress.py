"""When progress shows, and in what form."""

import io
import logging
import sys
from types import SimpleNamespace

import pytest
from reference import field

import dpca
from dpca.blocked import progress

LARGE = 10**9


@pytest.fixture(autouse=True)
def outside_any_job(monkeypatch):
    for name in progress.BATCH_JOB_VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("asked", "in_job", "size", "shown"),
    [
        (None, False, LARGE, False),
        (None, True, 1000, False),
        (None, True, LARGE, True),
        (False, True, LARGE, False),
        (True, False, 1000, True),
    ],
)
def test_lines_go_to_standard_error_or_else_to_the_log(
    monkeypatch, capsys, caplog, asked, in_job, size, shown
):
    caplog.set_level(logging.INFO, "dpca")
    monkeypatch.setattr(progress, "LOG_SECONDS", -1)
    if in_job:
        monkeypatch.setenv("SLURM_JOB_ID", "7")
    with progress.track("pass 1", 0.25, asked, size) as advance:
        advance(0.5)
    out, err = capsys.readouterr()
    text, silent = (err, caplog.text) if shown else (caplog.text, err)
    assert (out, silent) == ("", "")
    for words in ("25% taken from the checkpoint", "75% after", "done in"):
        assert f"pass 1: {words}" in text


def test_terminal_gets_a_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with progress.track("pass 1", 0, None, LARGE) as advance:
        advance(0.4)
    assert "40%" in terminal.getvalue()
    assert "done in" not in terminal.getvalue()


@pytest.mark.filterwarnings("error")
def test_notebook_without_widgets_gets_lines(monkeypatch, capsys):
    monkeypatch.setattr("IPython.get_ipython", lambda: SimpleNamespace(kernel=object()))
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with progress.track("pass 1", 0, None, LARGE) as advance:
        advance(1)
    assert capsys.readouterr().err.startswith("dpca: pass 1: done in")


def test_every_pass_reaches_its_end(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_SECONDS", -1)
    modes = dpca.eof(field().chunk(time=7), 3, progress=True)
    assert capsys.readouterr().err.count(": 100% after") == modes.info.passes
