"""The package as users get it, outside the checkout, and the README's example against it."""

import re
import subprocess
import sys

import pytest
from paths import ROOT
from processes import amortix_server, clean_environment, http_client


def run(*command, **options):
    finished = subprocess.run(
        [sys.executable, *map(str, command)], capture_output=True, text=True, check=False, **options
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def wheel(folder):
    """Of what is committed, as an install from a git address gets it, and by way of the source archive."""
    source = ROOT
    if (ROOT / ".git").exists():
        subprocess.run(["git", "clone", "--quiet", "--shared", ROOT, source := folder / "clone"], check=True)
    run("-m", "build", "--no-isolation", "--outdir", folder, source)
    return next(folder.glob("*.whl"))


def test_an_installed_copy_serves_the_readme_example(tmp_path):
    site = tmp_path / "site"
    run("-m", "pip", "install", "--no-deps", "--no-compile", "--target", site, wheel(tmp_path))
    outside = {"cwd": tmp_path, "env": clean_environment(PYTHONPATH=str(site))}
    assert run("-c", "import amortix_model.store as s; print(s.SHIPPED_FOLDER)", **outside).startswith(str(site))
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert len(example.splitlines()) < 10
    with amortix_server(program=[site / "bin" / "amortix"], cwd=tmp_path, PYTHONPATH=str(site)) as server:
        printed = run("-W", "error::UserWarning", "-c", example.replace("http://127.0.0.1:8000", server.url), **outside)
        with http_client(server.url) as http:
            page = http.get("/").text
            files = [
                *re.findall(r'"(playground/[^"]+)"', page),
                "playground/model_page.js",
                "playground/d3.LICENSE.txt",
            ]
            assert "playground/d3.min.js" in files
            assert {http.get(file).status_code for file in files} == {200}
    assert "fit check passed" in printed
    assert float(re.search(r"R0 = ([\d.]+)", printed)[1]) == pytest.approx(3.66, abs=0.2)


def test_the_sdk_installs_alone(tmp_path):
    run(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-compile",
        "--no-build-isolation",
        "--target",
        tmp_path,
        ROOT / "clients",
    )
    assert {path.name for path in tmp_path.iterdir() if path.suffix != ".dist-info"} == {"amortix"}
    assert (tmp_path / "amortix" / "api" / "clients.py").is_file()
