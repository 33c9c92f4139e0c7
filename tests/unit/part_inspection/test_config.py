import re

import pytest
from support.manual import DOCS

from millsight.core.config_files import parse_config
from millsight.core.errors import ConfigError
from millsight.core.part_records import PartCode
from millsight.part_inspection.config import PartsConfig

SQUARE = [[0, 0], [90, 0], [90, 90], [0, 90]]
VIEW = {"view": [{"source": "frames"}]}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"view": [{}, {}]}, "unique name"),
        ({"view": [{"roi": [[0, 0], [90, 0], [0, 90], [90, 90]]}]}, "edges cross"),
        ({"view": [{"roi": [[0, 0], [1, 0], [0.5, 0.5]]}]}, "encloses no pixel"),
        ({"view": [{"roi": SQUARE, "size": [80, 100]}]}, "outside"),
        ({"view": [{"exclude": [SQUARE]}]}, "exclude needs roi"),
        ({"view": [{"source": "frames", "file": "latest.png"}]}, "must contain {part}"),
        ({"view": [{"source": "frames", "max_age_ms": 500}]}, "below deadline_ms"),
        ({"opcua": {}}, "needs a source"),
        ({"http": {"host": "0.0.0.0", "token_variable": "TOKEN"}}, "not loopback"),
        (VIEW | {"opcua": {"host": "0.0.0.0"}}, "not loopback"),
        (VIEW | {"mqtt": {"host": "broker.example", "password_variable": "P"}}, "not loopback"),
    ],
)
def test_parts_config_with_invalid_value_names_cause(config, cause):
    with pytest.raises(ConfigError, match=re.escape(cause)):
        parse_config(PartsConfig, config, "parts.toml")


def test_code_numbers_match_reference():
    reference = (DOCS / "reference" / "part-messages.md").read_text("utf-8")
    rows = re.findall(r"^\| (\d+) \| `(\w+)` \|", reference, re.M)
    assert rows == [(str(code.number), code.value) for code in PartCode]
