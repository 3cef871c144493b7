"""`firstping build`."""

from typing import Any

import click

from firstping.cli import options
from firstping.cli.help import Verb
from firstping.cli.output import finish, working


@click.command(cls=Verb, headings=dict.fromkeys(["--role", "--bucket"], "Building in AWS"))
@click.argument("source")
@click.option(
    "--output", "-o", metavar="OUT", required=True, help="A folder, a .tar.gz, or an s3:// prefix or archive."
)
@options.recipe
@options.image
@click.option("--instance", metavar="TYPE", help="Where it is to run; by default --quantize suits the most GPUs.")
@click.option("--shard-bytes", metavar="N", type=options.COUNT, help="The size of a weight file; 2 GiB by default.")
@click.option("--overwrite", is_flag=True, help="Replace the files of an earlier build at OUT, and no others.")
@options.remote
@click.option("--role", metavar="ROLE", help="With --remote: the job's execution role, by name or ARN.")
@click.option(
    "--bucket", metavar="NAME[/PREFIX]", help="With --remote: for the job's files; by default sagemaker-REGION-ACCOUNT."
)
@click.option("--subnet", metavar="ID", multiple=True, help="With --remote: run in a VPC; give two or more.")
@click.option("--security-group", metavar="ID", multiple=True, help="With --subnet; repeatable.")
@click.option("--kms-key", metavar="KEY", help="Encrypts an output in S3, and a job's files and volumes.")
@options.job_tag
@options.yes
@options.aws
@options.offline
@options.as_json
def build(as_json: bool, **arguments: Any) -> int:
    """Merge and repair SOURCE into a servable model.

    \b
    Examples:
      firstping build my-adapter -o my-model
      firstping build my-adapter -o s3://my-bucket/my-model/ --remote
    """
    with working("Building") as progress:
        from firstping.api.build import build

        built = build(**arguments, progress=progress)
    return finish(built, as_json=as_json)
