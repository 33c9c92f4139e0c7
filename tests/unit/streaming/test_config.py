import pytest
from support.common import write_text_file

from millsight.core.config_files import parse_config
from millsight.core.errors import ConfigError
from millsight.streaming.config import LineConfig, read_line_config
from millsight.streaming.publishers.registry import PUBLISHERS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("pixel_size = 1", "pixel_size: unknown key"),
        ("[[grading.rule]]\nname = 'a'\nclass = 'pit'", "grading.rule.1.class: unknown key"),
        ("[[grading.rule]]\nname = 'a'\nper_m = 5", "needs pixel_mm"),
        ("[[grading.rule]]\nname = 'a'\nface = 'bottom'", "no camera sees"),
        ("pixel_mm = 0,17", "line 1"),
        ("[[view]]\nname = 'top'", "millsight parts"),
        ("pixel_mm = nan", "pixel_mm"),
        ("[coils]\nname = '{source.__class__}'", "is unknown"),
        ("[coils]\nbegin = 'signal'", "id_file"),
        ("[[camera]]\nname = 'a'\n[[camera]]\nname = 'b'", "across_mm"),
    ],
)
def test_read_line_config_with_invalid_value_names_file_and_cause(text, cause, tmp_path):
    with pytest.raises(ConfigError, match=f"(?s)line.toml.*{cause}"):
        read_line_config(write_text_file(tmp_path / "line.toml", text))


def test_read_line_config_accepts_keywords_in_any_case(tmp_path):
    text = 'pixel_mm = 1\n[[camera]]\nface = "Bottom"\n[[grading.rule]]\nname = "A"\n'
    config = read_line_config(
        write_text_file(tmp_path / "line.toml", text + 'grade = "REJECT"\nzone = "Center"')
    )
    (rule,) = config.grading.rule
    assert (config.faces, rule.grade, rule.zone) == (["bottom"], "reject", "centre")


def test_read_line_config_resolves_paths_from_its_directory(tmp_path):
    text = """
        coils = { begin = "signal", id_file = "id.txt" }
        store.url = "postgresql://localhost/coils"
        mqtt = { host = "localhost", ca_file = "ca.pem" }
    """
    config = read_line_config(write_text_file(tmp_path / "line.toml", text))
    assert config.coils.id_file == str(tmp_path / "id.txt")
    assert config.publisher_configs["mqtt"].ca_file == str(tmp_path / "ca.pem")
    assert config.store.url == "postgresql://localhost/coils"


@pytest.mark.parametrize("name", PUBLISHERS)
def test_line_config_has_table_of_each_publisher(name):
    with pytest.raises(ConfigError, match=f"{name}.colour: unknown key"):
        parse_config(LineConfig, {name: {"colour": 1}}, "line.toml")
