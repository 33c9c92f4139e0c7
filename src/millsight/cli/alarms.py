"""`millsight alarms`."""

from typing import Annotated

from typer import Option

from millsight.cli.line import StorePath
from millsight.cli.terminal import print_line


def alarms(
    acknowledge: Annotated[
        list[int] | None, Option(metavar="ID", help="Acknowledge this alarm. May be repeated.")
    ] = None,
    cleared: Annotated[
        bool, Option("--cleared", help="Include the alarms that have cleared.")
    ] = False,
    line: Annotated[str | None, Option(help="Only this line's alarms.")] = None,
    limit: Annotated[int, Option(min=1, max=1_000_000, help="How many to list at most.")] = 100,
    store: StorePath = None,
) -> None:
    """List the lines' active alarms, newest first, or acknowledge one."""
    from millsight.api.alarms import acknowledge_alarm, list_alarms

    if acknowledge:
        rows = [acknowledge_alarm(alarm_id, store=store) for alarm_id in acknowledge]
    else:
        rows = list_alarms(store=store, line=line, cleared=cleared, limit=limit)
    for alarm in rows:
        state = "cleared" if alarm["cleared"] else "active"
        if alarm["acknowledged"]:
            state += f", acknowledged by {alarm['acknowledged_by']}"
        raised = f"{alarm['raised'].astimezone():%Y-%m-%d %H:%M:%S}"
        print_line(f"{alarm['id']}  {raised}  {alarm['line']}  {alarm['kind']} ({state})")
        print_line(f"  {alarm['message']}")
    if not rows:
        print_line("No alarms." if cleared else "No alarm is active.")
