"""schemathesis finds no 500, and no reply that the OpenAPI description does not describe."""

import json
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
from operating import bearer, metric
from processes import cold_server, http_client, redis_server

CHECKS = "not_a_server_error,response_schema_conformance,content_type_conformance"


@pytest.fixture(scope="module")
def api(needs, tmp_path_factory):
    needs("redis-server")
    with (
        redis_server(tmp_path_factory.mktemp("redis")) as redis,
        cold_server("--redis", redis.url, "--max-draws", 2000, AMORTIX_TRAIN_KEYS="key") as server,
        http_client(server.url, headers=bearer("key")) as client,
    ):
        yield client


def fuzz(api, description, folder, *options):
    (folder / "openapi.json").write_text(json.dumps(description))
    command = [Path(sysconfig.get_path("scripts"), "schemathesis"), "run", "openapi.json", "--url", str(api.base_url)]
    command += ["--header", "Authorization: Bearer key", "--checks", CHECKS, "--seed", "0", "--request-timeout", "60"]
    command += ["--generation-database", "none", "--suppress-health-check", "all", *options]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    counts = api.get("/metrics").text
    assert metric(counts, "amortix_errors_total", code="internal_error") == 0
    return counts


def test_the_description_as_it_is_served(api, tmp_path):
    description = api.get("/openapi.json").json()
    counts = fuzz(api, description, tmp_path, "--phases", "examples,coverage,fuzzing", "--max-examples", "15")
    for entry in (entry for methods in description["paths"].values() for entry in methods.values()):
        assert metric(counts, "amortix_requests_total", operation=entry["operationId"]) > 0


def test_with_real_names_so_that_requests_reach_the_model(api, tmp_path):
    description = api.get("/openapi.json").json()
    schemas, routes = description["components"]["schemas"], ("predict", "sample", "log_prob", "condition")
    for kind, fields in [("Token", ("value",)), ("Query", ("at",))]:
        kept = {field: schemas[kind]["properties"][field] for field in fields}
        schemas[kind]["properties"] = kept | {"var": {"enum": ["y", "mu", "log_sigma"]}}
    for name in ("PredictRequest", "SampleRequest", "LogProbRequest", "ConditionRequest"):
        del schemas[name]["properties"]["context_id"]
    description["paths"] = {path: entry for path, entry in description["paths"].items() if path.endswith(routes)}
    for methods in description["paths"].values():
        methods["post"]["parameters"][0] |= {"schema": {"enum": ["gaussian"]}, "example": "gaussian"}
    before = api.get("/metrics").text
    after = fuzz(api, description, tmp_path, "--phases", "fuzzing", "--mode", "positive", "--max-examples", "60")
    answered = [metric(counts, "amortix_requests_total", status="200") for counts in (before, after)]
    assert answered[1] > answered[0] + 10


def test_the_docs_page_loads_nothing_from_elsewhere(api):
    files = re.findall(r'(?:src|href)="([^"]+)"', api.get("/docs").text)
    assert any(file.endswith(".js") for file in files)
    assert all(re.match(r"[\w-]+/\w", file) and api.get(file).status_code == 200 for file in files)
