"""`millsight serve`."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import millsight
from millsight.cli.line import StorePath
from millsight.cli.options import DeviceName
from millsight.cli.terminal import print_line

if TYPE_CHECKING:
    from millsight.web.server import StationServer


def serve(
    host: Annotated[
        str, Option(help="The address to listen on. Any but loopback needs sign-in, and uses TLS.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(help="The port to listen on. 0 selects a free one.")] = 8750,
    store: StorePath = None,
    model: Annotated[
        Path | None, Option(help="A model bundle.", show_default="the promoted one, or the starter")
    ] = None,
    models: Annotated[
        Path | None,
        Option(help="The directory for a copy of each model.", show_default="beside the store"),
    ] = None,
    replay: Annotated[
        list[Path] | None,
        Option(metavar="DATA", help="Data that retraining must not forget. Repeatable."),
    ] = None,
    keep_gb: Annotated[
        float, Option(help="The limit on the files of unreviewed uploads, in gigabytes.")
    ] = 10,
    sign_in: Annotated[bool, Option("--sign-in", help="Require sign-in on loopback too.")] = False,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Answer to this name too, and require sign-in. Repeatable."),
    ] = None,
    certificate: Annotated[
        Path | None,
        Option(help="Serve HTTPS with this PEM file.", show_default="self-signed, off loopback"),
    ] = None,
    key: Annotated[Path | None, Option(help="The certificate's key, as a PEM file.")] = None,
    insecure: Annotated[
        bool, Option("--insecure", help="Serve HTTP off loopback, for a proxy that terminates TLS.")
    ] = False,
    backups: Annotated[
        Path | None,
        Option(
            help="The directory for the System page's backups.", show_default="beside the store"
        ),
    ] = None,
    device: DeviceName = "cpu",
) -> None:
    """Run the station: pages for people, and an HTTP API."""
    server = millsight.serve(
        host=host,
        port=port,
        store=store,
        model=model,
        models=models,
        replay=replay or (),
        keep_gb=keep_gb,
        sign_in=sign_in,
        allow_hosts=allow_host or (),
        certificate=certificate,
        key=key,
        insecure=insecure,
        backups=backups,
        device=device,
    )
    run_until_interrupted(server)


def run_until_interrupted(server: "StationServer") -> None:
    """Print the addresses of `server`, and close it after Ctrl+C or SIGTERM."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with server, suppress(KeyboardInterrupt):
        print_line(f"The station is at {server.url} (Ctrl+C stops it).")
        if server.sign_in_url:
            print_line(f"To change grades and promote models, sign in at {server.sign_in_url}")
        if server.self_signed:
            print_line(f"Self-signed certificate: {server.self_signed.certificate_path}")
            print_line(f"SHA-256 fingerprint: {server.self_signed.fingerprint}")
        server.wait()
