"""`firstping delete`."""

from typing import Any

import click

from firstping.cli import options
from firstping.cli.help import Verb
from firstping.cli.output import finish, working


@click.command(cls=Verb)
@click.argument("name")
@options.yes
@click.option("--bucket", metavar="NAME[/PREFIX]", help="Also look there for an upload that no model points to yet.")
@options.aws
@options.as_json
def delete(as_json: bool, **arguments: Any) -> int:
    """Remove an endpoint and all that firstping made for it.

    What firstping did not make, or another endpoint uses, is kept. So are the logs.

    \b
    Example:
      firstping delete support-bot
    """
    with working("Asking AWS") as progress:
        from firstping.api.delete import delete

        deleted = delete(**arguments, progress=progress)
    return finish(deleted, as_json=as_json)
