"""The methods for tables on the steel plates, and a million rows through `inspect`."""

import json
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from common import MILLSIGHT_COMMAND, Scoreboard, create_argument_parser, measure_command

import millsight

# Each model's method and settings.
MODELS = {
    "boosted": ("boosted", {}),
    "pca-svm": ("pca-svm", {}),
    "pca-svm-paper": ("pca-svm", {"preset": "paper"}),
    "svm-without-pca": ("pca-svm", {"components": 0, "kernel": "rbf"}),
    "conv1d": ("conv1d", {}),
    "conv1d-fusion": ("conv1d", {"fusion": True}),
}
LARGE_ROW_COUNT = 1_000_000
MAX_LARGE_TABLE_SECONDS = 60
MAX_LARGE_TABLE_MEGABYTES = 1000
PAPER_TRAINING_ROW_COUNT = 1000
# High enough that no fit is cut short, so accuracy does not depend on the machine.
BUDGET_MINUTES = 60


def get_plates_path(options: Namespace) -> Path:
    return options.data / "steel-plates" / "faults.csv"


def train_model(options: Namespace, table_path: Path, name: str) -> millsight.Model:
    method, settings = MODELS[name]
    return millsight.train(
        table_path,
        options.work / "plates" / f"{name}-{table_path.stem}",
        method=method,
        minutes=BUDGET_MINUTES,
        settings=settings | {"repeats": options.repeats},
        seed=options.seed,
    )


def write_table(options: Namespace, file_name: str, header: str, rows: Iterable[str]) -> Path:
    path = options.work / "plates" / file_name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        print(header, file=file)
        file.writelines(f"{row}\n" for row in rows)
    return path


def measure_accuracy(options: Namespace, scoreboard: Scoreboard, name: str) -> None:
    metadata = train_model(options, get_plates_path(options), name).bundle.manifest.training
    metrics = metadata["validation"]
    folds = f"{metrics['repeats']} x {metrics['folds']} folds"
    scoreboard.show(
        f"{name}: accuracy, {folds}, {metrics['accuracy_interval']}", metrics["accuracy"]
    )
    scoreboard.show(f"{name}: macro F1", metrics["macro_f1"])
    scoreboard.show(f"{name}: averaged over the yes/no outputs", metrics["per_output_accuracy"])
    scoreboard.show(f"{name}: minutes", metadata["minutes"])
    if metadata.get("search"):
        print(json.dumps(metadata["search"]))


def measure_other_splits(options: Namespace, scoreboard: Scoreboard) -> None:
    header, *rows = get_plates_path(options).read_text().splitlines()
    first_path = write_table(options, "first.csv", header, rows[:PAPER_TRAINING_ROW_COUNT])
    rest_path = write_table(options, "rest.csv", header, rows[PAPER_TRAINING_ROW_COUNT:])
    metrics = millsight.evaluate(rest_path, train_model(options, first_path, "boosted"))
    scoreboard.show("boosted: the paper's split by position", metrics["accuracy"])
    # With a group for each row, the folds are shuffled rows.
    grouped_rows = (f"{row},{index}" for index, row in enumerate(rows))
    shuffled_path = write_table(options, "shuffled.csv", f"{header},group", grouped_rows)
    metadata = train_model(options, shuffled_path, "boosted").bundle.manifest.training
    scoreboard.show("boosted: folds of shuffled rows", metadata["validation"]["accuracy"])


def measure_inspection(options: Namespace, scoreboard: Scoreboard) -> None:
    plates_path = get_plates_path(options)
    model_directory = train_model(options, plates_path, "boosted").bundle.directory
    header, *rows = plates_path.read_text().splitlines()
    indices = np.random.default_rng(0).integers(len(rows), size=LARGE_ROW_COUNT)
    large_path = write_table(options, "million.csv", header, (rows[index] for index in indices))
    flags = ["--model", model_directory, "--out", options.work / "plates" / "results"]
    for row_count, path in ((len(rows), plates_path), (LARGE_ROW_COUNT, large_path)):
        seconds, megabytes = measure_command(*MILLSIGHT_COMMAND, "inspect", path, *flags)
        title = f"{row_count:,} rows"
        scoreboard.show(
            f"{title}: seconds with start-up", seconds, max_value=MAX_LARGE_TABLE_SECONDS
        )
        scoreboard.show(f"{title}: peak MB", megabytes, max_value=MAX_LARGE_TABLE_MEGABYTES)


CASES = {"splits": measure_other_splits, "million": measure_inspection}


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("cases", nargs="+", choices=[*MODELS, *CASES])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    scoreboard = Scoreboard()
    for case in options.cases:
        if case in MODELS:
            measure_accuracy(options, scoreboard, case)
        else:
            CASES[case](options, scoreboard)
    scoreboard.exit()


if __name__ == "__main__":
    main()
