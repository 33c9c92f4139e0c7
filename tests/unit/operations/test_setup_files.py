import configparser
import re
import shlex
import sys
from xml.etree import ElementTree

import pytest
import typer.main

import millsight
from millsight.cli.main import app
from millsight.streaming.config import read_line_config


def read_systemd_arguments(path):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(path, "utf-8")
    return shlex.split(unit["Service"]["ExecStart"].replace("%%", "%").replace("$$", "$"))


def test_init_line_toml_is_valid_with_retention_off(tmp_path):
    millsight.init(tmp_path, name='Öl "1"', pixel_mm=0.5)
    config = read_line_config(tmp_path / "line.toml")
    assert (config.name, config.pixel_mm) == ('Öl "1"', 0.5)
    assert config.store.url == str(tmp_path / "millsight.db")
    assert not config.retention.is_enabled


def test_init_line_toml_examples_are_valid(tmp_path):
    millsight.init(tmp_path)
    path = tmp_path / "line.toml"
    path.write_text(re.sub(r"(?m)^# ", "", path.read_text()))
    assert len(read_line_config(path).publisher_configs) == 3


@pytest.mark.parametrize("service", ["line", "station"])
def test_init_services_run_valid_commands(tmp_path, service):
    millsight.init(tmp_path, model="starter")
    python, *arguments = read_systemd_arguments(tmp_path / f"millsight-{service}.service")
    windows_service = ElementTree.parse(tmp_path / f"millsight-{service}.xml")
    assert windows_service.findtext("arguments").split() == arguments
    assert [python, *arguments[:2]] == [sys.executable, "-m", "millsight"]
    command = typer.main.get_command(app).commands[arguments[2]]
    assert command.make_context("millsight", arguments[3:]).params


def test_init_quotes_special_characters_in_paths(tmp_path):
    source = tmp_path / 'my <frames> & "100%" $HOME'
    millsight.init(tmp_path / "plant", source=source)
    assert read_systemd_arguments(tmp_path / "plant/millsight-line.service")[4] == str(source)
    arguments = ElementTree.parse(tmp_path / "plant/millsight-line.xml").findtext("arguments")
    assert "my <frames> &" in arguments


def test_init_keeps_existing_files(tmp_path):
    (tmp_path / "line.toml").write_text("mine")
    assert len(millsight.init(tmp_path)) == 4
    with pytest.raises(millsight.MillsightError, match="never overwrites"):
        millsight.init(tmp_path)
    assert (tmp_path / "line.toml").read_text() == "mine"


@pytest.mark.parametrize("url", ["postgresql://u:s3cret@db/m", "postgresql://db/m?password=s3cret"])
def test_init_store_password_raises_without_showing_it(tmp_path, url):
    with pytest.raises(millsight.ConfigError, match="PGPASSWORD") as error:
        millsight.init(tmp_path, store=url)
    assert "s3cret" not in str(error.value)
    assert list(tmp_path.iterdir()) == []
