"""The station's request checks, authentication and TLS, and its conformance to its schema."""

import http.client
import os
import ssl
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable
from limits import RateLimitItemPerMinute
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)
from support.servers import wait_until
from support.station import (  # noqa: F401
    HOLE_PNG,
    add_coil,
    add_line,
    api,
    get_json,
    make_pit_defects,
    post_json,
    sqlite_station,
    start_station,
    upload_image,
)

import millsight
from millsight.runtime.model import ImageModel
from millsight.station import authentication, batch_executor
from millsight.store import accounts
from millsight.store.database import Store
from millsight.web import middleware
from millsight.web.certificates import ensure_certificate

# ruff: noqa: F811
PASSWORD = "cold rolled coil"
CREDENTIALS = {"name": "watcher", "password": PASSWORD}


def add_viewer(store_path):
    with Store(store_path) as store, store.write() as connection:
        accounts.set_user(connection, "watcher", "viewer", PASSWORD)


def create_token_headers(store, name, role):
    with store.write() as connection:
        return {"Authorization": f"Bearer {accounts.add_token(connection, name, role)}"}


@pytest.fixture(scope="module")
def sign_in_station(tmp_path_factory):
    add_viewer(directory := tmp_path_factory.mktemp("sign-in"))
    with start_station(directory, allow_hosts=["station.example"]) as client:
        client.directory = directory
        client.editor_headers = create_token_headers(client.store, "mes", "editor")
        yield client


@pytest.fixture
def anonymous(sign_in_station):
    sign_in_station.cookies.clear()
    return sign_in_station


def collect_status_codes(client, methods):
    """The status codes of all operations with `methods` that need authentication."""
    paths = client.get(f"{client.home}/openapi.json", headers=client.editor_headers).json()["paths"]
    return {
        client.request(
            method, client.home + path.format_map(defaultdict(lambda: 1, index=0))
        ).status_code
        for path, operations in paths.items()
        for method in operations.keys() & methods
        if not path.endswith(("/session", "/health"))
    }


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "elsewhere.example"}, 400),
        ({"Host": "localhost.example"}, 400),
        ({"Host": "192.0.2.1"}, 400),
        ({"Host": "[::1"}, 400),
        ({"X-Forwarded-For": "127.0.0.1"}, 400),
        ({"Host": "LocalHost:8750"}, 200),
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "localhost:8750", "Origin": "http://localhost:8750"}, 200),
    ],
)
def test_middleware_admits_only_own_host_and_origin(api, headers, expected_status):
    assert api.get("/coils", headers=headers).status_code == expected_status
    assert api.post("/pictures", content=b"", headers=headers).status_code == expected_status


def test_get_page_link_from_another_site_opens_without_framing(api):
    response = api.get(f"{api.home}/", headers={"Sec-Fetch-Site": "cross-site"})
    assert response.status_code == 200
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]


def test_middleware_large_content_length_returns_413_before_the_body(api):
    connection = http.client.HTTPConnection(api.home.removeprefix("http://"), timeout=10)
    connection.request("POST", "/api/v1/pictures", headers={"Content-Length": str(2**40)})
    assert connection.getresponse().status == 413
    connection.close()
    assert api.post("/classes", json={"name": "x" * 2**20}).status_code == 413


def test_middleware_large_chunked_body_returns_413(api, monkeypatch):
    monkeypatch.setattr(middleware, "MAX_UPLOAD_BYTES", 10_000)
    assert api.post("/pictures", content=iter([b"x" * 6000] * 2)).status_code == 413


@pytest.mark.parametrize(
    ("module", "limit_name", "limit"),
    [
        (middleware, "MAX_REQUEST_COUNT", 4),
        (middleware, "MAX_BUFFERED_BYTES", 4 * len(HOLE_PNG)),
        (batch_executor, "MAX_PENDING_COUNT", 1),
    ],
)
def test_upload_past_a_load_limit_returns_429_at_once(api, monkeypatch, module, limit_name, limit):
    first_response, inspect_encoded = threading.Event(), ImageModel.inspect_encoded
    monkeypatch.setattr(module, limit_name, limit)
    monkeypatch.setattr(
        ImageModel,
        "inspect_encoded",
        lambda *arguments: first_response.wait() and inspect_encoded(*arguments),
    )

    def send_upload(_):
        response = api.post("/pictures", content=HOLE_PNG)
        first_response.set()  # Only a refusal can return before this.
        return response.status_code, response.headers.get("retry-after")

    with ThreadPoolExecutor(30) as pool:
        assert set(pool.map(send_upload, range(30))) == {(200, None), (429, "1")}
    assert upload_image(api, HOLE_PNG)["verdict"] == "defect"


def test_validation_error_names_the_field_in_a_sentence(api):
    response = api.post("/coils/1/overrides", json={"grade": "scrap", "why": " "})
    expected = "'grade' must be 'release', 'hold' or 'reject'; 'why' must not be empty"
    assert (response.status_code, response.json()["detail"]) == (422, expected)


@pytest.mark.parametrize("options", [{"host": "0.0.0.0"}, {"allow_hosts": ["station.example"]}])
def test_serve_off_loopback_without_a_user_raises(tmp_path, options):
    with pytest.raises(millsight.MillsightError, match="millsight users add"):
        millsight.serve(port=0, store=tmp_path, **options)


def test_sign_in_station_anonymous_client_gets_only_health(anonymous):
    assert collect_status_codes(anonymous, {"get", "post", "delete"}) == {401}
    assert anonymous.get(f"{anonymous.home}/health", headers={"Host": "station.example"}).is_success


def test_sign_in_viewer_can_only_read_until_sign_out(anonymous):
    assert "HttpOnly" in anonymous.post("/session", json=CREDENTIALS).headers["set-cookie"]
    assert collect_status_codes(anonymous, {"post", "delete"}) == {403}
    assert collect_status_codes(anonymous, {"get"}) == {200, 404, 422}
    headers = {"Cookie": f"millsight={anonymous.cookies['millsight']}"}
    anonymous.delete("/session")
    assert anonymous.get("/coils", headers=headers).status_code == 401


def test_sign_in_limit_counts_only_failures(anonymous, monkeypatch):
    monkeypatch.setattr(authentication, "FAILED_SIGN_IN_LIMIT", RateLimitItemPerMinute(1))
    passwords = [PASSWORD, "hot rolled coil", PASSWORD]
    responses = [
        anonymous.post("/session", json=CREDENTIALS | {"password": password})
        for password in passwords
    ]
    assert [response.status_code for response in responses] == [200, 401, 429]
    assert responses[-1].headers["retry-after"] == "60"


def test_store_files_hold_no_secret(anonymous):
    post_json(anonymous, "/session", **CREDENTIALS)
    token = anonymous.editor_headers["Authorization"].split()[1]
    content = b"".join(path.read_bytes() for path in anonymous.directory.glob("millsight.db*"))
    assert b"watcher" in content
    for secret in (PASSWORD, token, anonymous.cookies["millsight"]):
        assert secret.encode() not in content


def test_removed_token_is_refused_once_the_cache_expires(anonymous):
    headers = create_token_headers(anonymous.store, "temporary", "viewer")
    assert anonymous.get("/coils", headers=headers).is_success
    with anonymous.store.write() as connection:
        accounts.remove_token(connection, "temporary")
    wait_until(lambda: anonymous.get("/coils", headers=headers).status_code == 401, timeout=10)


def test_grade_and_model_changes_on_loopback_require_authentication(tmp_path, starter):
    with start_station(tmp_path) as api:
        add_coil(api.store, "C1", make_pit_defects(2))
        post_json(api, "/defects/2/review", objects=None)
        bodies_by_path = {
            "/coils/1/overrides": {"grade": "release", "why": "x", "who": "other"},
            "/regradings?since=2000-01-01": {"rules": 'name = "other"'},
            "/defects/1/review": {"objects": []},
            "/reviews/1/undo": None,
            f"/models/{starter.id}/promotion": {},
            "/rollback": None,
        }

        def post_all(headers=None):
            return [
                api.post(path, json=body, headers=headers).status_code
                for path, body in bodies_by_path.items()
            ]

        del api.headers["Authorization"]
        assert post_all() == post_all({"Authorization": "Bearer invalid"}) == [401] * 6
        assert post_all(create_token_headers(api.store, "screen", "viewer")) == [403] * 6
        assert get_json(api, "/coils/1")["grade"] == "hold"
        post_json(api, f"/pictures/{upload_image(api, HOLE_PNG)['id']}/review", objects=[])
        assert post_all(create_token_headers(api.store, "mes", "editor")) == [200] * 5 + [409]
        assert get_json(api, "/coils/1")["overrides"][0]["who"] == "mes"

        assert not api.get(f"{api.home}/?token=invälid").cookies
        assert api.get(api.server.sign_in_url).headers["location"] == "/"
        assert post_all()[0] == 200
        api.delete("/session")
        assert post_all() == [401] * 6


def test_serve_off_loopback_defaults_to_self_signed_tls(tmp_path):
    add_viewer(tmp_path)
    with millsight.serve(host="0.0.0.0", port=0, store=tmp_path) as server:
        assert server.url.startswith("https://") and server.sign_in_url is None
        context = ssl.create_default_context(cafile=server.self_signed.certificate_path)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        address = f"127.0.0.1:{httpx.URL(server.url).port}"
        with httpx.Client(verify=context, trust_env=False) as client:
            response = client.post(f"https://{address}/api/v1/session", json=CREDENTIALS)
            assert "Secure" in response.headers["set-cookie"]
            with pytest.raises(httpx.TransportError):
                client.get(f"http://{address}/health")


def test_serve_insecure_off_loopback_uses_http(tmp_path):
    add_viewer(tmp_path)
    with millsight.serve(host="0.0.0.0", port=0, store=tmp_path, insecure=True) as server:
        assert server.url.startswith("http://")


def test_serve_given_certificate_uses_it(tmp_path):
    certificate, key, _ = ensure_certificate(tmp_path / "tls", [])
    context = ssl.create_default_context(cafile=certificate)
    with millsight.serve(port=0, store=tmp_path, certificate=certificate, key=key) as server:
        assert server.url.startswith("https://") and server.self_signed is None
        assert httpx.get(f"{server.url}/health", verify=context, trust_env=False).is_success


def test_serve_missing_certificate_raises(tmp_path):
    with pytest.raises(millsight.MillsightError, match="PEM"):
        millsight.serve(port=0, store=tmp_path, certificate=tmp_path / "station.pem")


schemathesis.serializer.alias("application/zip", "application/octet-stream")


def test_api_generated_requests_conform_to_the_schema(api):
    upload_image(api, HOLE_PNG)
    add_line(api.store, add_coil(api.store, "C1", make_pit_defects(2)))
    schema = schemathesis.openapi.from_dict(get_json(api, f"{api.home}/openapi.json"))
    checks = [not_a_server_error, status_code_conformance]
    checks += [content_type_conformance, response_schema_conformance]
    headers = {"Authorization": api.headers["Authorization"]}
    example_count = int(os.environ.get("SCHEMA_EXAMPLES", 3))
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 30

    @settings(max_examples=example_count, suppress_health_check=list(HealthCheck))
    @given(data=st.data())
    def send_requests(strategy, data):
        data.draw(strategy).call_and_validate(base_url=api.home, headers=headers, checks=checks)

    for operation in operations:
        takes_input = operation.query or operation.body or operation.path_parameters
        for mode in GenerationMode if takes_input else [GenerationMode.POSITIVE]:
            with suppress(Unsatisfiable):  # Any bytes are a valid body for an upload.
                send_requests(operation.as_strategy(generation_mode=mode))
        api.delete("/training")
