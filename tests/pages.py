"""Runs the code on a page of the docs. Blocks marked `python` and `sh` run; `py` and `bash` are only shown."""

import contextlib
import io
import itertools
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
from paths import ROOT
from processes import clean_environment

import amortix

# Blocks that install or start something that keeps running are tested by test_install.py.
NOT_RUN = re.compile(r"^(make|pip|git|docker|amortix (serve|worker))\b", re.MULTILINE)


def blocks_of(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def run_page(page, folder, url):
    """What its blocks print, in order. Python blocks that follow each other are one program.

    A budget in minutes becomes a few steps, so a page that is to be judged by its answers gives `steps`.
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = clean_environment(PATH=path, AMORTIX_MODELS=str(folder / "default"), MPLBACKEND="agg")
    printed = []
    with mock.patch.dict(os.environ, environment, clear=True), contextlib.chdir(folder):
        for language, group in itertools.groupby(blocks_of(page), lambda block: block[0]):
            code = "\n".join(text for _, text in group if language == "python" or not NOT_RUN.search(text))
            run = run_python if language == "python" else run_shell
            printed.append(run(code.replace("http://127.0.0.1:8000", url)))
    return "".join(printed)


def run_python(code):
    """In this process, since importing torch and ArviZ anew would take longer than most pages do."""
    Path("page.py").write_text(re.sub(r"(\.train\(.*)minutes=[\d.]+", r"\1steps=20", code))
    local = amortix.local
    clients = contextlib.ExitStack()  # A page leaves them for the end of its process to close.
    closing = mock.patch("amortix.local", lambda *given, **named: clients.enter_context(local(*given, **named)))
    with clients, closing, contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path("page.py", run_name="__main__")
    plt.close("all")
    return printed.getvalue()


def run_shell(code):
    finished = subprocess.run(["bash", "-euc", code], capture_output=True, text=True, check=False)
    assert finished.returncode == 0, code + finished.stderr
    return finished.stdout
