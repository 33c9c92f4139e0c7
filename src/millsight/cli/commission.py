"""`millsight commission`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import millsight
from millsight.cli.line import StorePath
from millsight.cli.serve import run_until_interrupted
from millsight.cli.terminal import print_line, show_progress


def commission(
    frames: Annotated[Path, Argument(help="A directory of unlabelled frames from the line.")],
    out: Annotated[
        Path, Option(help="The directory for the labels and the model. It resumes from there.")
    ] = Path("commissioning"),
    round_size: Annotated[
        int | None, Option(help="The number of frames in a round.", show_default="60")
    ] = None,
    false_alarms: Annotated[
        float | None,
        Option(help="Readiness: the most clean frames not ok, as a fraction.", show_default="0.05"),
    ] = None,
    min_recall: Annotated[
        float | None,
        Option(help="Readiness: the fraction of defective frames to find.", show_default="0.7"),
    ] = None,
    background: Annotated[
        str | None, Option(help="Beside the strip: dark, bright or none.", show_default="dark")
    ] = None,
    columns: Annotated[
        tuple[int, int] | None,
        Option(metavar="FIRST END", help="Inspect only from column FIRST up to column END."),
    ] = None,
    seed: Annotated[
        int | None, Option(help="Seeds the random draws and the training.", show_default="0")
    ] = None,
    embedding_model: Annotated[
        Path | None,
        Option(help="A detector, for embeddings and first candidates.", show_default="the starter"),
    ] = None,
    no_station: Annotated[
        bool, Option("--no-station", help="Print the imaging check and the readiness, and exit.")
    ] = False,
    export: Annotated[
        Path | None,
        Option(metavar="DATA", help="Write the labelled frames there as a data set, and exit."),
    ] = None,
    host: Annotated[
        str, Option(help="The address to listen on. Any but loopback needs sign-in, and uses TLS.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(help="The port to listen on. 0 selects a free one.")] = 8750,
    store: StorePath = None,
) -> None:
    """Check the imaging of a new line, and label, train and measure in rounds at the station."""
    from millsight.commissioning.training_request import require_training

    if not (no_station or export):
        require_training()
    with show_progress() as progress:
        loop = millsight.commission(
            frames,
            out,
            round_size=round_size,
            false_alarms=false_alarms,
            min_recall=min_recall,
            background=background,
            columns=columns,
            seed=seed,
            embedding_model=embedding_model,
            progress=progress,
        )
    with loop:
        if export:
            print_line(f"Wrote {loop.export(export):,} labelled frames to {export}.")
            return
        print_line("Imaging:")
        for finding in loop.imaging:
            print_line(f"  {finding}")
        if any(finding.status == "fix" for finding in loop.imaging):
            print_line("Make these fixes and record again before you label, if you can.")
        if loop.model:
            for line in str(loop.assess_readiness()).splitlines():
                print_line(line)
            print_line(f"Model: {loop.model_directory}")
        if not no_station:
            server = millsight.serve(host=host, port=port, store=store, commissioning=loop)
            print_line(f"Label at {server.sign_in_url or f'{server.url}/'}#commission")
            run_until_interrupted(server)
