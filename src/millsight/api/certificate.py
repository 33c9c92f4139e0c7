"""`certificate`: a stored coil's inspection result as a PDF."""

import os
import re
from datetime import UTC, datetime
from pathlib import Path

from millsight.api.document_files import stage_document
from millsight.core.errors import ConfigError
from millsight.core.shifts import parse_timezone
from millsight.grading.grader import get_shipped_span
from millsight.report.certificate.document import Certificate, write_certificate
from millsight.report.certificate.wording import CertificateContent
from millsight.store.coil_history import load_coil_status
from millsight.store.coils import find_coil_id, get_coil_rules
from millsight.store.database import Store, StoreConnection
from millsight.store.effective_coils import load_effective_coil
from millsight.store.snapshots import read_snapshot

ISSUER_VARIABLE = "MILLSIGHT_ISSUER"
FONT_VARIABLE = "MILLSIGHT_FONT"
MAX_ISSUER_LENGTH = 200
_MAX_FILE_STEM_LENGTH = 50


def certificate(
    coil: str,
    out: str | Path = ".",
    *,
    issuer: str | None = None,
    timezone: str | None = None,
    font: str | Path | None = None,
    store: str | Path | None = None,
) -> Certificate:
    """Write a stored coil's certificate as a PDF, with its reviews and override applied.

    Args:
        coil: A coil's key, or a name, which selects the latest coil of that name.
        out: A `.pdf` file, or a directory for `certificate-COIL.pdf`.
        issuer: The mill's name. By default $MILLSIGHT_ISSUER, or else the line's name.
        timezone: An IANA name, such as "Europe/Berlin". By default, this computer's zone.
        font: A TrueType file to embed for characters other than Latin, Greek and Cyrillic ones.
            By default, $MILLSIGHT_FONT.
        store: A SQLite file, a directory that holds one, or a PostgreSQL URL.
    """
    with Store(store, create=False) as database, read_snapshot(database) as connection:
        content = load_certificate(connection, find_coil_id(connection, coil), issuer, timezone)
    path = Path(out)
    if path.suffix.lower() != ".pdf":
        path /= build_file_name(content)
    with stage_document(path) as staging_path:
        return write_certificate(staging_path, content, get_font_path(font))._replace(path=path)


def load_certificate(
    connection: StoreConnection, coil_id: int, issuer: str | None, timezone: str | None
) -> CertificateContent:
    """Return what the certificate of coil `coil_id` shows, for `issuer` and in `timezone`."""
    zone = parse_timezone(timezone)
    issuer = (issuer or "").strip() or os.environ.get(ISSUER_VARIABLE, "").strip()
    if len(issuer) > MAX_ISSUER_LENGTH:
        raise ConfigError(
            f"issuer must have at most {MAX_ISSUER_LENGTH} characters, not {len(issuer)}"
        )
    effective = load_effective_coil(connection, coil_id)
    is_outdated = load_coil_status(connection, coil_id).regrade_pending
    coil, rules = effective.coil, get_coil_rules(connection, coil_id)
    return CertificateContent(
        coil=coil,
        rules=rules,
        rules_grade=None if is_outdated else effective.rules_grade,
        shipped_span=get_shipped_span(coil, rules),
        issuer=issuer or coil.line,
        issued=datetime.now(UTC).astimezone(zone),
        started=coil.started and coil.started.astimezone(zone),
    )


def get_font_path(font: str | Path | None = None) -> Path | None:
    """Return the absolute path of `font`, or else of $MILLSIGHT_FONT, if either is given."""
    font = font or os.environ.get(FONT_VARIABLE)
    return Path(font).resolve() if font else None


def build_file_name(content: CertificateContent) -> str:
    """Return a file name for `content` that is valid on Windows, and that no other name gives."""
    coil = content.coil
    stem = re.sub(r"[^\w .-]", "_", coil.name)[:_MAX_FILE_STEM_LENGTH]
    return (
        f"certificate-{stem}.pdf" if stem == coil.name else f"certificate-{stem}-{coil.key[:8]}.pdf"
    )
