from typer.main import get_command

from millsight.cli.main import app


def list_commands(command):
    subcommands = getattr(command, "commands", None)
    if not subcommands:
        return [command]
    return [leaf for subcommand in subcommands.values() for leaf in list_commands(subcommand)]


def test_add_log_options_reaches_every_command():
    commands = list_commands(get_command(app))
    assert {"inspect", "line", "serve", "add"} <= {command.name for command in commands}
    for command in commands:
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {"--log-level", "--log-file"} <= flags, command.name
