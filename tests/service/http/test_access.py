"""Keys, and what a browser may do on behalf of a page from elsewhere."""

import re

import pytest
from operating import CONTEXT, GAUSSIAN, MU, QUESTION, bearer, in_process, problem
from processes import cold_server, http_client, run_amortix

import amortix
from amortix.spec.errors import InvalidInput, Unauthorized
from amortix_service.access import Access, is_loopback
from amortix_service.http.app import OPERATIONS

pytestmark = pytest.mark.anyio
KEYS = Access(["ann-key", "bob-key"], ["trainer-key"])
LOCAL = Access(hosts=["lab.example"], origins=["https://app.example"])


def path_of(operation):
    return re.sub(r"{\w+}", "gaussian", operation.path)


@pytest.fixture(scope="module")
async def keyed(tmp_path_factory):
    async with in_process(tmp_path_factory.mktemp("models"), access=KEYS) as client:
        yield client


@pytest.fixture(scope="module")
async def local(tmp_path_factory):
    async with in_process(tmp_path_factory.mktemp("models"), access=LOCAL) as client:
        yield client


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.name)
async def test_every_route_of_the_api_needs_a_key_and_health_does_not(keyed, operation):
    response = await keyed.request(operation.method, path_of(operation))
    if operation.path.startswith(("/v1/", "/metrics", "/playground/tables/")):
        assert problem(response) == (401, "unauthorized")
        assert response.headers["WWW-Authenticate"] == "Bearer"
    else:
        assert response.status_code != 401


@pytest.mark.parametrize(
    "header", [b"Bearer", b"Bearer ann-ke", b"Bearer ann-keys", b"Basic ann-key", b"ann-key", b"Bearer \xff\xfe"]
)
async def test_only_a_whole_key_is_accepted(keyed, header):
    assert (await keyed.get("/v1/models", headers={b"Authorization": header})).status_code == 401
    assert (await keyed.get("/v1/models", headers={"Authorization": "bearer ann-key"})).status_code == 200


async def test_only_training_keys_pass_to_the_routes_that_train(keyed):
    guarded = [operation for operation in OPERATIONS if operation.trains]
    assert {("POST", "/v1/jobs"), ("POST", "/v1/datasets")} <= {(o.method, o.path) for o in guarded}
    for operation in guarded:
        refused = await keyed.request(operation.method, path_of(operation), headers=bearer("ann-key"))
        assert problem(refused) == (403, "forbidden")
        passed = await keyed.request(operation.method, path_of(operation), headers=bearer("trainer-key"))
        assert passed.status_code not in (401, 403)


async def test_one_key_cannot_use_or_delete_the_context_of_another(keyed):
    async def condition(key):
        response = await keyed.post(f"{GAUSSIAN}/condition", json={"context": CONTEXT}, headers=bearer(key))
        return response.json()["context_id"]

    anns = await condition("ann-key")
    assert await condition("bob-key") != anns
    body = {"context_id": anns, "queries": MU}
    for key in ("bob-key", "trainer-key"):
        assert (await keyed.post(f"{GAUSSIAN}/predict", json=body, headers=bearer(key))).status_code == 404
        assert (await keyed.delete(f"/v1/contexts/{anns}", headers=bearer(key))).status_code == 404
    assert (await keyed.post(f"{GAUSSIAN}/predict", json=body, headers=bearer("ann-key"))).status_code == 200


def test_a_key_owns_the_same_things_in_every_release():
    assert Access(["a"]).identify(b"Bearer a").owner.startswith("06e9ea86")


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "rebound.example:8000"}, "unknown_host"),
        ({"Host": "127.0.0.1.rebound.example"}, "unknown_host"),
        ({"Host": "localhost:80@rebound.example"}, "unknown_host"),
        (
            {"Host": "rebound.example", "Origin": "http://rebound.example", "Sec-Fetch-Site": "same-origin"},
            "unknown_host",
        ),
        ({"Origin": "https://elsewhere.example"}, "cross_origin"),
        ({"Origin": "http://127.0.0.1:3000"}, "cross_origin"),
        ({"Origin": "null"}, "cross_origin"),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}, "cross_origin"),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, "cross_origin"),
    ],
)
async def test_a_page_from_elsewhere_is_turned_away_on_every_method(local, headers, code):
    for method, path in [("GET", "/v1/models"), ("GET", "/docs"), ("POST", f"{GAUSSIAN}/predict"), ("OPTIONS", "/")]:
        assert problem(await local.request(method, path, headers=headers, json=QUESTION)) == (403, code)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "LocalHost:8000"},
        {"Host": "[::1]:8000"},
        {"Host": "lab.example"},
        {"Origin": "http://127.0.0.1:8000"},
        {"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ],
)
async def test_the_servers_own_pages_and_names_get_through(local, headers):
    assert (await local.get(GAUSSIAN, headers=headers)).status_code == 200


async def test_an_allowed_origin_gets_cors_headers(local):
    origin = {"Origin": "https://app.example", "Sec-Fetch-Site": "cross-site"}
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,content-type"}
    preflight = await local.options(f"{GAUSSIAN}/predict", headers=origin | asking)
    answer = await local.post(f"{GAUSSIAN}/predict", json=QUESTION, headers=origin)
    for response in (preflight, answer):
        assert (response.status_code, response.headers["Access-Control-Allow-Origin"]) == (200, "https://app.example")


@pytest.mark.parametrize("settings", [{"keys": ["two words"]}, {"keys": [""]}, {"origins": ["*"]}])
def test_unusable_keys_and_origins_are_refused_at_the_start(settings):
    with pytest.raises(InvalidInput):
        Access(**settings)


def test_loopback_is_told_from_the_rest():
    assert all(map(is_loopback, ["127.0.0.1", "127.0.0.2", "::1", "localhost"]))
    assert not any(map(is_loopback, ["0.0.0.0", "::", "", "0", "192.0.2.1"]))


def test_listening_beyond_loopback_without_keys_is_refused():
    # The unknown device stops the server just after the check, so nothing ever listens.
    def outcome(*arguments, **environment):
        result = run_amortix("serve", "--host", "0.0.0.0", "--triton", "-", "--device", "x", *arguments, **environment)
        assert result.returncode == 1
        return result.stderr

    assert "AMORTIX_API_KEYS" in outcome(AMORTIX_API_KEYS=" , ")
    assert "device:" in outcome("--allow-no-keys")
    assert "device:" in outcome(AMORTIX_API_KEYS="key")


def test_a_plain_server_answers_only_to_its_own_names(http):
    assert problem(http.get("/v1/models", headers={"Host": "rebound.example"})) == (403, "unknown_host")


def test_the_sdk_with_keys_from_the_environment():
    with cold_server(AMORTIX_API_KEYS="first, second") as server, http_client(server.url) as http:
        with amortix.connect(server.url, api_key="second") as client:
            assert client.model("gaussian").condition(y=[0.3]).sample(5, seed=0)["mu"].shape == (5,)
        with amortix.connect(server.url, api_key="third") as client, pytest.raises(Unauthorized):
            client.models()
        assert http.get("/v1/models", headers=bearer("first") | {"Host": "behind.a.proxy"}).status_code == 200
