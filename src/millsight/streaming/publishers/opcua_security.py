"""The OPC UA server's certificate, security policies and password check."""

import hmac
import ipaddress
import logging
import os
import socket
from pathlib import Path
from typing import Any, NamedTuple

from asyncua import Server, ua
from asyncua.crypto import cert_gen
from asyncua.crypto.permission_rules import User, UserRole
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID

from millsight.core.errors import ConfigError
from millsight.core.output import replace_file

logger = logging.getLogger(__name__)

_CERTIFICATE_DAYS = 3650


class OpcUaCredentials(NamedTuple):
    """The server's only user, and its own certificate."""

    username: str
    password: str
    certificate_file: str
    key_file: str


class _PasswordChecker:
    """An asyncua user manager with one read-only user."""

    def __init__(self, username: str, password: str) -> None:
        self._username, self._password = username, password

    def get_user(
        self,
        iserver: Any,
        username: str | None = None,
        password: str | None = None,
        certificate: bytes | None = None,
    ) -> Any:
        # asyncua allows a session on the unencrypted discovery channel, which has no certificate.
        is_valid = hmac.compare_digest((password or "").encode(), self._password.encode())
        if certificate and is_valid and username == self._username:
            return User(role=UserRole.User, name=username)
        return None


async def configure_security(
    server: Server, host: str, credentials: OpcUaCredentials | None
) -> None:
    """With `credentials`, make `server` require signing, encryption and the password.

    A new self-signed certificate is issued for `host`.
    """
    # The library would let anyone who signs in as "admin" write.
    server.allow_remote_admin(False)
    if not credentials:
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        server.set_identity_tokens([ua.AnonymousIdentityToken])
        return
    await _load_certificate(server, host, credentials)
    server.set_security_policy(
        [
            ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
            ua.SecurityPolicyType.Aes128Sha256RsaOaep_SignAndEncrypt,
            ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
        ]
    )
    server.set_identity_tokens([ua.UserNameIdentityToken])
    server.iserver.set_user_manager(_PasswordChecker(credentials.username, credentials.password))


async def _load_certificate(server: Server, host: str, credentials: OpcUaCredentials) -> None:
    certificate_path = Path(credentials.certificate_file).expanduser()
    key_path = Path(credentials.key_file).expanduser()
    try:
        create_missing_certificate(certificate_path, key_path, host)
        await server.load_certificate(certificate_path)
        await server.load_private_key(key_path)
        certificate = server.iserver.certificate
        if certificate.public_key() != server.iserver.private_key.public_key():
            raise ValueError("the key does not belong to the certificate")
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        if not (uris := names.get_values_for_type(x509.UniformResourceIdentifier)):
            raise ValueError("the certificate's subjectAltName has no application URI")
    except (OSError, ValueError, TypeError, x509.ExtensionNotFound) as error:
        raise ConfigError(
            f"certificate_file {certificate_path} and key_file {key_path} cannot be used: {error}"
        ) from error
    # Clients compare the server's application URI with the certificate's.
    await server.set_application_uri(uris[0])


def create_missing_certificate(certificate_path: Path, key_path: Path, host: str) -> None:
    """Sign a certificate for `host`, unless `certificate_path` or `key_path` exists."""
    if certificate_path.exists() or key_path.exists():
        return
    hostname = socket.gethostname().encode("idna").decode()
    names: list[x509.GeneralName] = [
        x509.UniformResourceIdentifier(f"urn:{hostname}:millsight"),
        x509.DNSName(hostname),
    ]
    try:
        names.append(x509.IPAddress(ipaddress.ip_address(host.strip("[]"))))
    except ValueError:
        names.append(x509.DNSName(host))
    key = cert_gen.generate_private_key()
    usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    certificate = cert_gen.generate_self_signed_app_certificate(
        key, "Millsight", {}, names, usages, _CERTIFICATE_DAYS
    )
    for path in (certificate_path, key_path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with open(key_path, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(cert_gen.dump_private_key_as_pem(key))
    encoding = Encoding.PEM if certificate_path.suffix == ".pem" else Encoding.DER
    replace_file(certificate_path, certificate.public_bytes(encoding))
    logger.info("created the self-signed certificate %s", certificate_path)
