import os
from datetime import timedelta

import pytest

from millsight.core.errors import OutputError
from millsight.web import certificates
from millsight.web.certificates import ensure_certificate


@pytest.fixture
def certificate(tmp_path):
    return ensure_certificate(tmp_path, ["mill"])


def test_ensure_certificate_same_hosts_reuses_it(certificate, tmp_path):
    assert ensure_certificate(tmp_path, ["Mill"]) == certificate


def test_ensure_certificate_keeps_the_key_private(certificate):
    assert b"PRIVATE" not in certificate.certificate_path.read_bytes()
    assert os.name == "nt" or certificate.key_path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("host", ["walzwerk-süd", "192.0.2.1"])
def test_ensure_certificate_new_host_replaces_it(certificate, tmp_path, host):
    assert ensure_certificate(tmp_path, ["mill", host]).fingerprint != certificate.fingerprint


def test_ensure_certificate_damaged_key_replaces_it(certificate, tmp_path):
    certificate.key_path.write_text("truncated")
    assert ensure_certificate(tmp_path, ["mill"]).fingerprint != certificate.fingerprint


def test_ensure_certificate_near_expiry_replaces_it(certificate, tmp_path, monkeypatch):
    monkeypatch.setattr(certificates, "_RENEWAL_MARGIN", timedelta(days=900))
    assert ensure_certificate(tmp_path, ["mill"]).fingerprint != certificate.fingerprint


def test_ensure_certificate_unwritable_directory_raises(certificate):
    with pytest.raises(OutputError, match="cannot store a self-signed certificate"):
        ensure_certificate(certificate.key_path / "subdirectory", ["mill"])
