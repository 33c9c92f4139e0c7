"""The files of `init`: a commented `line.toml`, and service definitions for systemd and Windows."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated
from urllib.parse import parse_qs, urlsplit

import jinja2
from pydantic import AfterValidator, Field

from millsight.core.accounts import get_account_name
from millsight.core.config_files import PositiveNumber
from millsight.core.schema import StrictModel
from millsight.operations.settings_files import ENVIRONMENT_FILE
from millsight.streaming.config_sections import TopicName

CONFIG_FILE = "line.toml"
# A stopping line retries its store for 60 s, and then flushes its messages.
_STOP_SECONDS = 120
_STATION_NICENESS = 5  # The line must not wait for the station.


def _validate_printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must not hold control characters")
    return text


def _validate_no_password(location: str) -> str:
    url = urlsplit(location)
    if "://" in location and (url.password or "password" in parse_qs(url.query)):
        raise ValueError(
            "every account could read a password in a service definition: remove it from the "
            f"URL, and write PGPASSWORD=... in {ENVIRONMENT_FILE}"
        )
    return location


_Argument = Annotated[
    str, Field(min_length=1, max_length=4096), AfterValidator(_validate_printable)
]


class SetupOptions(StrictModel):
    """The arguments of `init`. Relative paths are relative to the directory of the files."""

    name: TopicName = "line"
    source: _Argument = "frames"
    model: _Argument | None = None
    store: Annotated[_Argument, AfterValidator(_validate_no_password)] = "millsight.db"
    out: _Argument = "coils"
    pixel_mm: PositiveNumber | None = None


def _escape_systemd_text(text: str) -> str:
    return text.replace("%", "%%")


def _quote_systemd_argument(text: str) -> str:
    text = _escape_systemd_text(text).replace("$", "$$")
    return text if re.fullmatch(r"[\w@%$:./=+,-]+", text) else json.dumps(text, ensure_ascii=False)


def render_setup_files(options: SetupOptions, directory: Path) -> dict[str, str]:
    """Return the content of each file by name, for `options` and the absolute path `directory`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("millsight.operations"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["toml"] = lambda text: json.dumps(text, ensure_ascii=False)
    environment.filters["systemd_text"] = _escape_systemd_text
    environment.filters["systemd_argument"] = _quote_systemd_argument
    environment.globals |= {
        "environment_file": ENVIRONMENT_FILE,
        "directory": str(directory),
        "account": get_account_name(),
        "python": sys.executable,
        "windows_python": sys.executable if sys.platform == "win32" else "python",
        "stop_seconds": _STOP_SECONDS,
    }
    files = {CONFIG_FILE: environment.get_template("line.toml.j2").render(options.model_dump())}
    line_arguments = ["line", options.source, "--config", CONFIG_FILE, "--out", options.out]
    line_arguments += ["--follow", *(["--model", options.model] if options.model else [])]
    suffix = "" if options.name == "line" else "-" + re.sub(r"[^A-Za-z0-9]+", "_", options.name)
    services = {
        f"millsight-line{suffix}": (f"Millsight line {options.name}", line_arguments, 0),
        "millsight-station": (
            "Millsight station",
            ["serve", "--store", options.store],
            _STATION_NICENESS,
        ),
    }
    for service_id, (description, arguments, niceness) in services.items():
        arguments = ["-m", "millsight", *arguments]
        for template_name, file_suffix in (
            ("systemd.service.j2", "service"),
            ("windows.xml.j2", "xml"),
        ):
            files[f"{service_id}.{file_suffix}"] = environment.get_template(template_name).render(
                service_id=service_id,
                description=description,
                arguments=arguments,
                windows_arguments=subprocess.list2cmdline(arguments),
                niceness=niceness,
            )
    return files
