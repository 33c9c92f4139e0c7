"""The station's pages and reports on PostgreSQL with 50,000 coils and 10 million defects.

The coils are copies of 20 simulated ones, over two years. The database is loaded once, which takes
minutes, and is kept in the work directory. It needs the `dev` extra and PostgreSQL's server.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import sqlalchemy as sa
from common import BENCHMARK_DIRECTORY, Scoreboard
from servers import PostgresServer
from station import simulate_coil, start_station

import millsight
from millsight.imaging.conversion import encode_jpeg
from millsight.imaging.strip_simulation import SimulatedStrip
from millsight.store.database import Store

TEMPLATE_SIZES = range(9, 400, 20)
TEMPLATE_COUNT = len(TEMPLATE_SIZES)
CROP_COUNT, PARTS_PER_COIL, DAYS = 20_000, 10, 730
MAX_MILLISECONDS = 1000
ALL_TIME = "since=2000-01-01&until=2100-01-01"
PAGES = f"""/session /classes /lines /alarms /alarms?active=true /products
    /models /system ../../health ../../metrics
    /coils /coils?after=200 /coils?text=c00021 /coils?text=nothing /coils?grade=reject
    /coils?grade=hold&label=nothing /coils?label=crazing /coils?label=rare /coils?product=grade-3
    /coils?customer=nobody /coils?heat=H21 /coils?line=nothing /coils.csv?since={{month}} /coils.csv
    /trends?since={{month}} /trends /trends?label=crazing /trends?customer=customer-7
    /coils/{{typical}} /coils/{{typical}}/history /coils/{{typical}}/coil.json
    /coils/{{typical}}/defects.csv /coils/{{typical}}/report.html /coils/{{typical}}/certificate.pdf
    /coils/{{typical}}/cut-plan?min_length=100&margin=1
    /coils/{{largest}} /coils/{{largest}}?start=100&end=150 /coils/{{largest}}/history
    /defects /defects?after=5000 /defects?label=crazing /defects?label=rare /defects?label=nothing
    /defects?coil=21 /defects?coil={{largest}} /defects?coil={{largest}}&after={{defect}}
    /defects/{{defect}}/review /defects/{{defect}}/view
    /queue /queue?coil={{largest}} /reviews /cards
    /reports/shift /reports/shift.html /reports/shift.xlsx /reports/shift?since={{month}}
    /reports/shift?{ALL_TIME} /reports/shift?{ALL_TIME}&label=crazing
    /reports/shift.html?{ALL_TIME} /reports/shift.xlsx?{ALL_TIME}
    /parts /parts?verdict=reject /parts?part=P21 /parts?text=nothing /part-counts /part-cells
    /system/pruning?record_days=365""".split()
# Their size grows with the coil's defects, of which this coil has 250 times the mean.
LARGEST_COIL_EXPORTS = """/coils/{largest}/coil.json /coils/{largest}/defects.csv
    /coils/{largest}/cut-plan?min_length=100&margin=1""".split()


def list_columns(connection: sa.Connection, table: str, *excluded: str) -> list[str]:
    columns = sa.inspect(connection).get_columns(table)
    return [column["name"] for column in columns if column["name"] not in excluded]


@contextmanager
def defer_indexes(connection: sa.Connection, table: str) -> Iterator[None]:
    """Build the indexes and check the constraints of `table` once, after the block."""
    constraints = connection.exec_driver_sql(
        "SELECT conrelid::regclass::text, conname, pg_get_constraintdef(oid) FROM pg_constraint "
        f"WHERE '{table}'::regclass IN (conrelid, confrelid) AND contype IN ('f', 'p', 'u') "
        "ORDER BY contype"
    ).all()
    for owner, name, _ in constraints:
        connection.exec_driver_sql(f"ALTER TABLE {owner} DROP CONSTRAINT {name}")
    indexes = connection.exec_driver_sql(
        f"SELECT indexname, indexdef FROM pg_indexes WHERE tablename = '{table}'"
    ).all()
    for name, _ in indexes:
        connection.exec_driver_sql(f"DROP INDEX {name}")
    yield
    for _, definition in indexes:
        connection.exec_driver_sql(definition)
    for owner, name, definition in reversed(constraints):
        connection.exec_driver_sql(f"ALTER TABLE {owner} ADD CONSTRAINT {name} {definition}")


def copy_coils(connection: sa.Connection, coil_count: int) -> None:
    """Fill the ids up to `coil_count` - 1 with copies of the templates and of their rows."""
    template_id = f"1 + mod(n, {TEMPLATE_COUNT})"
    copy_ids = f"generate_series({TEMPLATE_COUNT + 1}, {coil_count - 1}) n"
    started = f"timezone('UTC', now()) - ({coil_count} - n) * interval '{DAYS} days' / {coil_count}"
    metadata = {
        "product": "'grade-' || mod(n, 12)",
        "customer": "'customer-' || mod(n, 97)",
        "order": "'O' || n / 5",
        "heat": "'H' || n / 10",
    }
    pairs = ", ".join(f"'{key}', {value}" for key, value in metadata.items())
    values = {name: name for name in list_columns(connection, "coils")} | {
        "id": "n",
        "key": "md5(n::text)",
        "name": "'C' || lpad(n::text, 5, '0')",
        "started": started,
        "ended": f"{started} + interval '10 minutes'",
        "metadata": f"json_build_object({pairs})",
        "product": metadata["product"],
        "search_text": f"concat_ws(chr(10), {', '.join(metadata.values())})",
    }
    connection.exec_driver_sql(
        f"INSERT INTO coils ({', '.join(values)}) SELECT {', '.join(values.values())} "
        f"FROM {copy_ids} JOIN coils ON id = {template_id} ORDER BY n"
    )
    connection.exec_driver_sql(f"SELECT setval('coils_id_seq', {coil_count - 1})")
    for table in ("tallies", "class_statistics", "coil_statistics", "grade_changes", "defects"):
        columns = ", ".join(list_columns(connection, table, "id", "coil_id"))
        connection.exec_driver_sql(f"CREATE TEMPORARY TABLE template AS TABLE {table}")
        connection.exec_driver_sql("CREATE INDEX ON template (coil_id)")
        with defer_indexes(connection, table):
            # OFFSET forces a nested loop, which stores each coil's rows together, as a line does.
            connection.exec_driver_sql(
                f"INSERT INTO {table} (coil_id, {columns}) SELECT n, {columns} FROM {copy_ids}, "
                f"LATERAL (SELECT * FROM template WHERE coil_id = {template_id} OFFSET 0) rows"
            )
        connection.exec_driver_sql("DROP TABLE template")


def add_other_records(connection: sa.Connection, coil_count: int, defect_id: int) -> None:
    """Crops around the defect row `defect_id`, overrides, alarms, parts and a line."""
    strip = SimulatedStrip(256, 256, margin=0)
    crop = encode_jpeg(strip.render_frame(0), 90)
    connection.exec_driver_sql(
        "INSERT INTO crops (defect_id, x0, y0, x1, y1, bytes, stored, kept, picture) "
        "SELECT id, x0 - 118, y0 - 118, x0 + 138, y0 + 138, %s, found, false, %s FROM defects "
        "WHERE id BETWEEN %s AND %s",
        (len(crop), crop, defect_id - CROP_COUNT // 2, defect_id + CROP_COUNT // 2),
    )
    statements = f"""
        INSERT INTO overrides (time, who, coil_id, grade, by_rules, why)
        SELECT started, 'benchmark', id, (ARRAY['hold', 'reject', 'release'])[1 + mod(id, 3)],
            grade, 'simulated' FROM coils WHERE mod(id, 23) = 0;
        INSERT INTO alarms (key, line, kind, message, raised, cleared)
        SELECT key, line, 'frames', 'simulated', started, started FROM coils;
        INSERT INTO parts (key, cell, name, time, protocol, passed, code, latency_ms, views)
        SELECT id || '-' || n, 'press', 'P' || id * {PARTS_PER_COIL} + n, started, 'http', n > 1,
            CASE WHEN n > 1 THEN 'ok' ELSE 'defect' END, 20, '[]'
        FROM coils, generate_series(1, {PARTS_PER_COIL}) n;
        INSERT INTO lines
            (name, state, model_id, updated, coil_id, rate, coverage, position, cameras)
        VALUES ('mill', 'stopped', 'm', now(), {coil_count}, 0, 1, 2000, '[]')"""
    for statement in statements.split(";"):
        connection.exec_driver_sql(statement)


def fill_store(store: Store, coil_count: int) -> None:
    labels = [*(entry.name for entry in millsight.load().classes), "unknown"]
    with store.write() as connection:
        connection.exec_driver_sql("SET LOCAL maintenance_work_mem = '1GB'")
        # An interrupted load has advanced the sequences.
        connection.exec_driver_sql("TRUNCATE coils RESTART IDENTITY CASCADE")
        for size in TEMPLATE_SIZES:
            simulate_coil(connection, size, labels)
        copy_coils(connection, coil_count)
        last_id, defect_count = connection.exec_driver_sql(
            "SELECT (SELECT max(id) FROM defects), sum(defect_count) FROM coils"
        ).one()
        simulate_coil(connection, 200 * coil_count - defect_count, labels)
        connection.exec_driver_sql("UPDATE defects SET label = 'rare' WHERE id = 1")
        add_other_records(connection, coil_count, last_id)
    with store.read() as connection:  # As autovacuum will have, on a plant's server.
        connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql("VACUUM ANALYZE")


def measure_cpu_seconds(*roots: psutil.Process) -> float:
    seconds = 0.0
    for process in (member for root in roots for member in (root, *root.children())):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def measure_requests(options: argparse.Namespace, directory: Path, store: Store) -> None:
    board = Scoreboard()
    with store.read() as connection:
        counts = connection.exec_driver_sql("SELECT count(*), sum(defect_count) FROM coils").one()
        typical_id = options.coils - 1
        defect_id = connection.exec_driver_sql(
            f"SELECT id FROM defects WHERE coil_id = {typical_id} AND number = 1"
        ).scalar_one()
    print(f"{counts[0]:,} coils, {counts[1]:,} defects. Milliseconds, the slowest of each request:")
    month = time.strftime("%Y-%m-%d", time.gmtime(time.time() - 30 * 86400))
    fields = {"typical": typical_id, "largest": options.coils, "defect": defect_id, "month": month}
    database = psutil.Process(int((directory / "data/postmaster.pid").read_text().split()[0]))
    with start_station(directory, "--store", store.location) as (api, station):
        for page in (*PAGES, *LARGEST_COIL_EXPORTS):
            path, wall_seconds, cpu_seconds = page.format(**fields), [], []
            if options.only and not any(text in path for text in options.only):
                continue
            for _ in range(options.tries):
                start_seconds = measure_cpu_seconds(database, station)
                url = httpx.URL(str(api.base_url)).join(path.lstrip("/"))
                wall_seconds.append(api.get(url).elapsed.total_seconds())
                cpu_seconds.append(measure_cpu_seconds(database, station) - start_seconds)
            name = f"{path.replace(ALL_TIME, 'ALL')} (CPU {1000 * max(cpu_seconds):.0f})"
            limit = MAX_MILLISECONDS if page in PAGES else None
            board.show(name, 1000 * max(wall_seconds), max_value=limit)
    board.exit()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=BENCHMARK_DIRECTORY / "work")
    parser.add_argument("--coils", type=int, default=50_000, help="with 200 defects on average")
    parser.add_argument("--tries", type=int, default=3)
    parser.add_argument("--only", nargs="+", help="the requests that contain one of these texts")
    options = parser.parse_args()
    directory = options.work.resolve() / f"large-store-{options.coils}"
    with PostgresServer(directory) as server, Store(server.url) as store:
        with store.read() as connection:
            is_empty = not connection.exec_driver_sql("SELECT 1 FROM coils LIMIT 1").first()
        if is_empty:
            fill_store(store, options.coils)
        measure_requests(options, directory, store)


if __name__ == "__main__":
    main()
