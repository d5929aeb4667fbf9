"""Real servers on loopback, for tests and benchmarks."""

import io
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import httpx

AMORTIX = [sys.executable, "-m", "amortix_service"]
# A server that loads each model when it is first asked for. Warming them all up takes half of a start's time.
COLD = [sys.executable, str(Path(__file__).with_name("cold_server.py"))]
# For a worker that runs several jobs. Importing torch would take most of each one's time.
FORKING = [sys.executable, str(Path(__file__).with_name("forking_worker.py"))]
START_SECONDS = 120


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def clean_environment(**extra):
    """Without the developer's own Amortix settings."""
    return {name: value for name, value in os.environ.items() if not name.startswith("AMORTIX_")} | extra


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, port=None, **options):
    """A process, once it listens on `port`. It gets `port`, `url` and `log()` as attributes."""
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("wb") as output:
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=subprocess.STDOUT, **options)
        process.port, process.url, process.log = port, f"http://127.0.0.1:{port}", log.read_text
        try:
            deadline = time.monotonic() + START_SECONDS
            while port and not listening(port):
                assert process.poll() is None, process.log()
                assert time.monotonic() < deadline, process.log()
                time.sleep(0.05)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


@contextmanager
def amortix_server(*arguments, port=None, program=AMORTIX, cwd=None, **environment):
    """`amortix serve`, with no models but the shipped ones unless the arguments name a folder."""
    port = port or free_port()
    with tempfile.TemporaryDirectory() as empty:
        env = clean_environment(**{"AMORTIX_MODELS": empty} | environment)
        with running([*program, "serve", "--port", port, *arguments], port, env=env, cwd=cwd) as process:
            yield process


@contextmanager
def redis_server(folder, *arguments, port=None):
    port = port or free_port()
    command = [shutil.which("redis-server"), "--bind", "127.0.0.1", "--port", port, "--dir", folder, "--save", ""]
    with running([*command, *arguments], port) as process:
        process.url = f"redis://127.0.0.1:{port}/0"
        yield process


def cold_server(*arguments, **options):
    return amortix_server(*arguments, program=COLD, **options)


def http_client(url, **options):
    return httpx.Client(base_url=url, timeout=120, trust_env=False, **options)


def run_amortix(*arguments, **environment):
    command = [*AMORTIX, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=clean_environment(**environment), check=False)


def call_amortix(*arguments):
    """As `run_amortix`, but in this process, which has imported all that the command needs."""
    from amortix_service.cli import main

    command = ["amortix", *map(str, arguments)]
    with (
        mock.patch.object(sys, "argv", command),
        mock.patch.dict(os.environ, clean_environment(), clear=True),
        redirect_stdout(io.StringIO()) as printed,
        redirect_stderr(io.StringIO()) as told,
    ):
        try:
            main()
        except SystemExit as ended:
            return subprocess.CompletedProcess(command, ended.code or 0, printed.getvalue(), told.getvalue())
