import pytest

from millsight.operations.settings_files import list_referenced_paths


@pytest.mark.parametrize("table_name", ["opcua", "plc"])
def test_list_referenced_paths_includes_default_certificate(table_name, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    directory = tmp_path / ".millsight"
    directory.mkdir()
    expected = [directory / "opcua-certificate.der", directory / "opcua-key.pem"]
    for path in expected:
        path.touch()
    (tmp_path / "line.toml").write_text(f"[{table_name}]")
    assert list_referenced_paths(tmp_path / "line.toml") == expected
