import pytest
from support.publishers import connect_publisher

from millsight.core.config_files import parse_config
from millsight.core.errors import ConfigError
from millsight.streaming.config import LineConfig


@pytest.mark.parametrize(
    ("name", "table", "secure_changes"),
    [
        ("mqtt", {"host": "{}", "username": "a", "password_variable": "P"}, {"tls": True}),
        ("webhook", {"url": "http://{}/", "token_variable": "T"}, {"url": "https://a.example/"}),
        ("webhook", {"url": "http://user:secret@{}/"}, {"url": "https://user:secret@a.example/"}),
        ("webhook", {"url": "http://{}/?api_key=secret"}, {"url": "http://a.example/?line=2"}),
        ("opcua", {"host": "{}"}, {"username": "a", "password_variable": "P"}),
    ],
)
def test_config_without_encryption_is_refused_off_loopback(name, table, secure_changes):
    def parse_table(host, changes):
        content = {key: value.format(host) for key, value in table.items()} | changes
        return parse_config(LineConfig, {name: content}, "line.toml")

    for host in ("plant.example", "192.0.2.1", "0.0.0.0", "127.0.0.1.example"):
        with pytest.raises(ConfigError, match="insecure = true") as error:
            parse_table(host, {})
        assert "secret" not in str(error.value)
        assert parse_table(host, {"insecure": True}) and parse_table(host, secure_changes)
    assert all(parse_table(host, {}) for host in ("localhost", "127.0.0.2", "[::1]"))


def test_open_publisher_with_unset_secret_variable_raises():
    table = {"url": "http://localhost/", "token_variable": "NO_SUCH_TOKEN"}
    with pytest.raises(ConfigError, match="NO_SUCH_TOKEN"):
        connect_publisher("webhook", table)
