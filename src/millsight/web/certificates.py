"""The self-signed TLS certificate that the station uses off loopback by default."""

import ipaddress
import os
import tempfile
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from millsight.core.errors import ConfigError, OutputError

_VALIDITY = timedelta(days=824)  # Apple's TLS clients refuse more than 825 days.
_RENEWAL_MARGIN = timedelta(days=90)
_MAX_CLOCK_SKEW = timedelta(days=1)
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


class SelfSignedCertificate(NamedTuple):
    certificate_path: Path
    key_path: Path
    fingerprint: str
    """SHA-256, in hexadecimal."""


def ensure_certificate(directory: Path, hosts: Iterable[str]) -> SelfSignedCertificate:
    """Reuse the certificate in `directory`, unless it expires soon or lacks one of `hosts`."""
    names = {_parse_host(host) for host in (*_LOOPBACK_HOSTS, *hosts) if host}
    certificate_path, key_path = directory / "station.pem", directory / "station.key"
    try:
        certificate = _load_certificate(key_path, names)
        if certificate is None:
            directory.mkdir(parents=True, exist_ok=True)
            certificate = _create_certificate(key_path, names)
        certificate_path.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    except OSError as error:
        raise OutputError(
            f"{directory}: cannot store a self-signed certificate ({error.strerror}); "
            "pass --certificate and --key"
        ) from error
    fingerprint = certificate.fingerprint(hashes.SHA256()).hex()
    return SelfSignedCertificate(certificate_path, key_path, fingerprint)


def _parse_host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        pass
    try:
        return x509.DNSName(host.lower().encode("idna").decode())
    except UnicodeError as error:
        raise ConfigError(f"{host!r} is neither a host name nor an IP address") from error


def _load_certificate(key_path: Path, names: set[x509.GeneralName]) -> x509.Certificate | None:
    try:
        content = key_path.read_bytes()
        serialization.load_pem_private_key(content, None)
        certificate = x509.load_pem_x509_certificate(content)
        extension = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    except (FileNotFoundError, ValueError, TypeError, x509.ExtensionNotFound):
        return None
    renewal_time = certificate.not_valid_after_utc - _RENEWAL_MARGIN
    is_current = certificate.not_valid_before_utc <= datetime.now(UTC) < renewal_time
    return certificate if is_current and names <= set(extension.value) else None


def _create_certificate(key_path: Path, names: set[x509.GeneralName]) -> x509.Certificate:
    """Write the key and its certificate to one file, so that a crash cannot separate them."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Millsight station")])
    start_time = datetime.now(UTC) - _MAX_CLOCK_SKEW
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(start_time)
        .not_valid_after(start_time + _VALIDITY)
        .add_extension(x509.SubjectAlternativeName(sorted(names, key=str)), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    encoding = serialization.Encoding.PEM
    key_content = key.private_bytes(
        encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    descriptor, temporary_path = tempfile.mkstemp(dir=key_path.parent)  # Mode 0600.
    with os.fdopen(descriptor, "wb") as file:
        file.write(key_content + certificate.public_bytes(encoding))
    Path(temporary_path).replace(key_path)
    return certificate
