from pathlib import Path

import pytest
from support.sources import (
    STRIP_PIXELS,
)

from millsight.core.errors import ConfigError, SourceError
from millsight.streaming.config import LineConfig
from millsight.streaming.sources.registry import resolve_sources


@pytest.mark.parametrize("convert", [str, Path])
@pytest.mark.parametrize("name", ["stream", "stream.mp4"])
def test_resolve_sources_with_url_raises_without_password(convert, name):
    with pytest.raises(SourceError, match="rtsp:// sources are not supported") as error:
        resolve_sources(convert(f"rtsp://admin:s3cret@localhost/{name}"), LineConfig(), live=False)
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize("settings", [{}, {"speed_m_per_min": 60}])
def test_resolve_sources_with_genicam_and_unknown_row_length_raises(settings, tmp_path):
    (tmp_path / "a.cti").touch()
    with pytest.raises(ConfigError, match="set encoder, or speed_m_per_min and line_rate_hz"):
        resolve_sources(tmp_path / "a.cti", LineConfig(pixel_mm=0.2, **settings), live=False)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("notes.txt", "not a directory, image"),
        ("absent", "no such file"),
        ("a.png", "no such file"),
    ],
)
def test_resolve_sources_with_unusable_path_names_it(name, cause, tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(SourceError, match=f"{name}: {cause}"):
        resolve_sources(tmp_path / name, LineConfig(), live=False)


@pytest.mark.parametrize("source", [[STRIP_PIXELS], {"top": [STRIP_PIXELS]}])
def test_resolve_sources_with_arrays_for_too_few_cameras_raises(source):
    config = LineConfig(camera=[{"name": "top"}, {"name": "bottom", "face": "bottom"}])
    with pytest.raises(SourceError, match="for each of: top, bottom"):
        resolve_sources(source, config, live=False)


def test_resolve_sources_with_live_directory_raises(tmp_path):
    with pytest.raises(ConfigError, match="live=True is for arrays"):
        resolve_sources(tmp_path, LineConfig(), live=True)


def test_resolve_sources_with_coil_directories_and_simulator_raises():
    with pytest.raises(ConfigError, match="needs a directory"):
        resolve_sources("simulator", LineConfig(coils={"begin": "folder"}), live=False)
