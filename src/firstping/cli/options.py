"""The options that several verbs share. Each means the same wherever it appears."""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])
COUNT = click.IntRange(min=1)


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    return lambda command: reduce(lambda wrapped, option: option(wrapped), reversed(options), command)


def _pairs(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in given):
        raise click.BadParameter("write it as KEY=VALUE")
    return {key: value for key, _, value in (pair.partition("=") for pair in given)}


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
offline = click.option("--offline", is_flag=True, help="Make no call to AWS or the Hub.")
aws = together(
    click.option("--region", metavar="REGION", help="The AWS region; by default the profile's."),
    click.option("--profile", metavar="NAME", help="The AWS profile."),
)
component = click.option("--component", metavar="NAME", help="The inference component, if the endpoint has several.")
wait = click.option("--wait/--no-wait", default=True, help="For an endpoint that is asleep to wake; on by default.")
base = click.option("--base", metavar="SOURCE", help="The adapter's base, in place of the one that it names.")
image = click.option("--image", metavar="IMAGE", help="An image's URI, or vllm, lmi, tgi or hf-toolkit[:VERSION].")
allow = click.option("--allow", metavar="CAUSE", multiple=True, help="Go on despite errors of this cause; repeatable.")
trained_on = click.option(
    "--trained-on",
    type=click.Choice(["nf4", "fp4", "int8", "16bit"], case_sensitive=False),
    help="How the base was loaded while the adapter trained; nf4 for most QLoRA.",
)
chat_template = click.option("--chat-template", metavar="FILE", help="The prompt format that training used, in Jinja.")
recipe = together(
    base,
    click.option(
        "--dtype",
        type=click.Choice(["auto", "bfloat16", "float16", "float32"], case_sensitive=False),
        default="auto",
        help="Of the built weights; auto is never float32.",
    ),
    click.option(
        "--quantize",
        type=click.Choice(["fp8", "int8", "int4"], case_sensitive=False),
        help="Store the weights in fewer bits, to fit a cheaper GPU. Never chosen unasked.",
    ),
    trained_on,
    chat_template,
    click.option("--fingerprint", metavar="FILE", help="By default, the one that was saved in SOURCE."),
    click.option("--stop", metavar="TOKEN", multiple=True, help="A token that ends a turn; repeatable."),
)
setup = together(
    click.option(
        "--min-instances", metavar="N", type=click.IntRange(min=0), help="1 by default. At 0 it sleeps while idle."
    ),
    click.option("--max-instances", metavar="N", type=COUNT, help="Scale up to this many under load."),
    click.option("--scale-at", metavar="N", type=COUNT, help="Concurrent requests per instance; 8 by default."),
    click.option("--subnet", metavar="ID", multiple=True, help="Run in a VPC; give two or more, in different zones."),
    click.option("--security-group", metavar="ID", multiple=True, help="With --subnet; repeatable."),
    click.option(
        "--network-isolation/--no-network-isolation",
        default=None,
        help="Give the container no network and no credentials.",
    ),
    click.option("--kms-key", metavar="KEY", help="Encrypts the artifact, and the volume if there is one."),
    click.option("--tag", metavar="KEY=VALUE", multiple=True, callback=_pairs, help="On each resource; repeatable."),
)
fallback = click.option(
    "--fallback",
    metavar="TYPE",
    multiple=True,
    help="For when AWS has none of the instance; repeatable, or none. By default, types with quota that also fit.",
)
job_tag = click.option("--tag", metavar="KEY=VALUE", multiple=True, callback=_pairs, help="On the job; repeatable.")
remote = together(
    click.option("--remote", is_flag=True, help="Build in a SageMaker Processing job, beside the data."),
    click.option("--workers", metavar="N", type=COUNT, help="With --remote: instances that share it; 1 by default."),
    click.option("--worker-instance", metavar="TYPE", help="With --remote: ml.c5.2xlarge by default."),
    click.option("--hub-secret", metavar="NAME", help="With --remote: the Secrets Manager secret with a Hub token."),
)
placement = together(
    image,
    click.option(
        "--instance", metavar="TYPE", help="Such as ml.g6.xlarge; plan and deploy take the cheapest that fits."
    ),
    click.option(
        "--ami",
        metavar="VALUE",
        help="The InferenceAmiVersion. plan and deploy choose one for the image's CUDA; check --image leaves it unset.",
    ),
    click.option(
        "--env", metavar="KEY=VALUE", multiple=True, callback=_pairs, help="A container variable; repeatable."
    ),
    click.option("--context", metavar="N", type=COUNT, help="Tokens per request; by default the model's, up to 8192."),
    click.option(
        "--concurrency", metavar="N", type=COUNT, help="Full-length requests that must fit at once; 1 by default."
    ),
)
