"""Every name that a program written for release 0.1.0 may use still exists."""

import inspect

import httpx
import pytest
import typer.main
from support.released import RELEASE_DIRECTORY, assert_contains, read_released_json

import millsight
from millsight.cli.main import app
from millsight.streaming.config import read_line_config

INTERFACES = read_released_json("interfaces.json")
OPENAPI = read_released_json("openapi.json")


@pytest.fixture(scope="module")
def openapi(tmp_path_factory):
    with millsight.serve(port=0, store=tmp_path_factory.mktemp("store")) as server:
        return httpx.get(f"{server.url}/openapi.json", trust_env=False).json()


def list_operation_names(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield path, method, operation["operationId"]
            for parameter in operation.get("parameters", ()):
                yield path, method, parameter["in"], parameter["name"]
            for status, response in operation["responses"].items():
                for media_type, content in response.get("content", {}).items():
                    yield path, method, status, media_type, content.get("schema", {}).get("$ref")


def list_schema_fields(document):
    for name, schema in document["components"]["schemas"].items():
        yield (name,)
        yield from ((name, field) for field in schema.get("properties", ()))


def test_openapi_keeps_released_operations_and_parameters(openapi):
    assert set(list_operation_names(OPENAPI)) - set(list_operation_names(openapi)) == set()


def test_openapi_keeps_released_schemas_and_fields(openapi):
    assert set(list_schema_fields(OPENAPI)) - set(list_schema_fields(openapi)) == set()


def test_cli_keeps_released_commands_and_options():
    root = typer.main.get_command(app)
    for invocation, expected in INTERFACES["commands"].items():
        command = root
        for name in invocation.split()[1:]:
            command = command.commands[name]
        actual = {option for parameter in command.params for option in parameter.opts}
        assert set(expected) - actual == set(), invocation


def test_package_keeps_released_classes():
    assert all(inspect.isclass(getattr(millsight, name)) for name in INTERFACES["classes"])


@pytest.mark.parametrize("name", INTERFACES["functions"])
def test_function_keeps_released_parameters(name):
    actual = inspect.signature(getattr(millsight, name)).parameters
    assert set(INTERFACES["functions"][name]) - actual.keys() == set()


@pytest.mark.parametrize("name", INTERFACES["line_settings"])
def test_read_line_config_released_file_gives_released_values(name):
    actual = read_line_config(RELEASE_DIRECTORY / name).model_dump(mode="json", by_alias=True)
    # Paths are resolved against the file's directory, and unset camera keys follow the model.
    ignored = ("id_file", "ca_file", "url", "background", "even_lighting")
    assert_contains(actual, INTERFACES["line_settings"][name], ignored=ignored)
