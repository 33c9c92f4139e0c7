"""Real servers on loopback, for a test to start, stop and start again."""

import ipaddress
import json
import os
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from datetime import UTC, datetime, timedelta
from glob import glob
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

HOST = "127.0.0.1"


def find_free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout} s"
        time.sleep(0.02)
    return result


def write_certificate(directory, name="server"):
    """Write a self-signed certificate for HOST. Return its path and its key's."""
    x509 = pytest.importorskip("cryptography.x509")
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    key, now = rsa.generate_private_key(65537, 2048), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))])
    validity = now - timedelta(1), now + timedelta(1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, *validity)
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    certificate_path, key_path = directory / f"{name}.pem", directory / f"{name}-key.pem"
    pem, key_format = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    certificate_path.write_bytes(certificate.public_bytes(pem))
    key_path.write_bytes(key.private_bytes(pem, key_format, serialization.NoEncryption()))
    return str(certificate_path), str(key_path)


def _find_program(name):
    directories = [os.environ["PATH"], "/usr/sbin", *glob("/usr/lib/postgresql/*/bin")]
    if not (path := shutil.which(name, path=os.pathsep.join(directories))):
        (pytest.fail if "CI" in os.environ else pytest.skip)(f"{name} is not installed")
    return path


class _LoopbackServer:
    def __init__(self):
        self.port = find_free_port()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class PostgresServer(_LoopbackServer):
    """With a `directory`, its data is kept for the next server."""

    def __init__(self, directory=None):
        super().__init__()
        self._pg_ctl, self._is_temporary = _find_program("pg_ctl"), directory is None
        self._directory = Path(directory or tempfile.mkdtemp(prefix="millsight-postgres-"))
        self._directory.mkdir(parents=True, exist_ok=True)
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.name == "posix" and os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._directory, self._user)
        self.url = f"postgresql://millsight@{HOST}:{self.port}/postgres"
        if not (self._directory / "data").exists():
            self._run_pg_ctl("init", "-o", "-U millsight -A trust -E UTF8 --no-sync")

    def _run_pg_ctl(self, *arguments, check=True):
        command = [self._pg_ctl, "-s", "-D", self._directory / "data", *arguments]
        subprocess.run(command, check=check, user=self._user, cwd=self._directory)

    def start(self):
        options = f"-h {HOST} -p {self.port} -c unix_socket_directories="
        self._run_pg_ctl("start", "-t", "600", "-l", self._directory / "log", "-o", options)

    def stop(self):
        """Stop without a checkpoint, as in a crash."""
        self._run_pg_ctl("stop", "-m", "immediate", check=False)

    def __exit__(self, *_):
        if self._is_temporary:
            self.stop()
            shutil.rmtree(self._directory)
        else:
            self._run_pg_ctl("stop", "-t", "600")


class MosquittoServer(_LoopbackServer):
    """`files` maps options such as `acl_file` to content. A `password_file` is in clear text."""

    def __init__(self, certificate=None, **files):
        super().__init__()
        self._directory = tempfile.TemporaryDirectory(prefix="millsight-mosquitto-")
        # As root, it would change to a user that cannot read these files.
        options = {"user": "root", "listener": f"{self.port} {HOST}"}
        options["set_tcp_nodelay"] = "true"
        options["allow_anonymous"] = "false" if "password_file" in files else "true"
        if certificate:
            options |= dict(zip(("certfile", "keyfile"), certificate, strict=True))
        for option, content in files.items():
            options[option] = Path(self._directory.name, option)
            options[option].write_text(content)
        if "password_file" in files:
            command = [_find_program("mosquitto_passwd"), "-U", options["password_file"]]
            subprocess.run(command, check=True)
        self._config_path = Path(self._directory.name, "mosquitto.conf")
        self._config_path.write_text("".join(f"{key} {value}\n" for key, value in options.items()))

    def __exit__(self, *_):
        self.stop()
        self._directory.cleanup()

    def start(self):
        command = [_find_program("mosquitto"), "-c", self._config_path]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def stop(self):
        self._process.kill()
        self._process.wait()


class WebhookServer(_LoopbackServer):
    """Records each POST, responds with `status`, and blocks while `answering` is clear.

    `status` may be a function of the message.
    """

    def __init__(self, certificate=None):
        super().__init__()
        self._certificate, scheme = certificate, "https" if certificate else "http"
        self.url, self.status = f"{scheme}://{HOST}:{self.port}/signals", 200
        self.received, self.headers, self.answering = [], [], threading.Event()
        self.answering.set()

    def start(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                receiver.received.append(message)
                receiver.headers.append(self.headers)
                receiver.answering.wait()
                self.send_response(
                    receiver.status(message) if callable(receiver.status) else receiver.status
                )
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((HOST, self.port), Handler)
        if self._certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*self._certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()
