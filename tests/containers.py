"""The Dockerfile and the compose file, run as plain processes where there is no container engine."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import yaml
from operating import ROOT, eventually
from processes import clean_environment, free_port, running

SECRETS = {
    "AMORTIX_API_KEYS": "reader-key",
    "AMORTIX_TRAIN_KEYS": "ann-key,bob-key",
    "REDIS_PASSWORD": "redis-secret",
    "GRAFANA_PASSWORD": "grafana-secret",
}


def compose_config(program, *overrides, secrets=SECRETS):
    files = [word for name in ("docker-compose.yml", *overrides) for word in ("-f", ROOT / name)]
    command = [program, "--env-file", os.devnull, *files, "config", "--format", "json"]
    return subprocess.run(command, env=secrets, capture_output=True, text=True, check=False)


def stages():
    """The Dockerfile's stages, each a list of (instruction, arguments)."""
    text = re.sub(r"^#.*|\\\n", "", (ROOT / "Dockerfile").read_text(), flags=re.MULTILINE)
    return [re.findall(r"^([A-Z]+) (.*)", stage, re.MULTILINE) for stage in text.split("\nFROM ")[1:]]


def build_image(folder):
    """Runs the build stage under `folder`. Its environment sees this one's libraries, so torch is not fetched."""
    source, venv = folder / "src", folder / "opt" / "amortix"
    source.mkdir()
    admitted = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    path = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"
    environment = clean_environment(PATH=path, TORCH_INDEX=(folder / "no-index").as_uri())
    for instruction, arguments in stages()[0]:
        if instruction == "COPY":
            for name in arguments.split()[:-1]:
                assert name in admitted, f".dockerignore keeps {name} out"
                if (ROOT / name).is_dir():
                    shutil.copytree(ROOT / name, source / arguments.split()[-1])
                else:
                    shutil.copy(ROOT / name, source)
        elif instruction == "RUN":
            command = arguments.replace("/opt/amortix", str(venv))
            subprocess.run(command, shell=True, cwd=source, env=environment, check=True)
            packages = venv / "lib" / f"python3.{sys.version_info.minor}" / "site-packages"
            (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)
    return venv


@contextmanager
def stack(services, folder):
    """All but Grafana, with each name, port and volume moved to loopback and `folder`."""
    venv, image = build_image(folder), dict(stages()[1])
    ports = {port: free_port() for port in ("6379", "8000", "9090", "9100", "9101")}
    volumes = {volume["target"]: volume for service in services.values() for volume in service["volumes"]}
    for target, volume in volumes.items():
        place = folder / target.lstrip("/")
        shutil.copytree(volume["source"], place) if volume["type"] == "bind" else place.mkdir(parents=True)

    def moved(text):
        text = re.sub(r"\b(6379|8000|9090|9100|9101)\b", lambda found: str(ports[found[1]]), text)
        text = re.sub(rf"(^|=)({'|'.join(volumes)})", rf"\1{folder}\2", text)
        return text.replace("0.0.0.0", "127.0.0.1").replace("@redis:", "@127.0.0.1:")

    scraping = folder / "etc" / "prometheus" / "prometheus.yml"
    config = yaml.safe_load(scraping.read_text()) | {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}}
    for job in config["scrape_configs"]:
        [found] = job.pop("dns_sd_configs")
        assert str(found["port"]) in services[found["names"][0]]["command"]
        job["static_configs"] = [{"targets": [moved(f"127.0.0.1:{found['port']}")]}]
    scraping.write_text(yaml.safe_dump(config))

    entrypoint = json.loads(image["ENTRYPOINT"])
    image_check = json.loads(image["HEALTHCHECK"].partition(" CMD ")[2])
    image_environment = dict(word.split("=", 1) for word in image["ENV"].split())
    started = {}
    with ExitStack() as processes:
        for name, program, port in [
            ("redis", [], "6379"),
            ("server", entrypoint, "8000"),
            ("worker", entrypoint, "9101"),
            ("prometheus", ["prometheus"], "9090"),
        ]:
            service = services[name]
            given = (image_environment if "build" in service else {}) | service.get("environment", {})
            env = clean_environment(**{key: moved(value) for key, value in given.items()})
            env["PATH"] = f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"
            command = map(moved, program + service["command"])
            started[name] = processes.enter_context(running(command, ports[port], env=env, cwd=folder))
            check = list(map(moved, service["healthcheck"]["test"][1:] if "healthcheck" in service else image_check))
            eventually(lambda check=check, env=env: subprocess.run(check, env=env, check=False).returncode == 0)
        yield SimpleNamespace(**started, venv=venv)
