"""From what was asked of `deploy` to a plan, an artifact and a stack. Nothing here writes."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from msgspec import structs

from firstping.api.plan import plan_for
from firstping.api.recipes import with_scheme
from firstping.aws import Aws, explained
from firstping.building.artifact import Artifact
from firstping.building.inputs import Inputs
from firstping.errors import FirstpingError
from firstping.facts.images import parse_image
from firstping.hosting.account.identity import Account
from firstping.hosting.account.market import Market
from firstping.hosting.releases.artifacts import artifact_in
from firstping.hosting.releases.live import Live
from firstping.hosting.resources import find, instance_types, label_for
from firstping.planning.wishes import Wishes
from firstping.remote.job import Remote
from firstping.results import Plan
from firstping.stack.make import make_stack
from firstping.stack.names import digest
from firstping.stack.resources import Stack
from firstping.stack.setup import Setup
from firstping.stack.tags import Label
from firstping.storage.s3 import S3Uri
from firstping.storage.to_s3 import PrefixOutput
from firstping.transforms.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Order:
    name: str
    inputs: Inputs
    recipe: Recipe
    wishes: Wishes
    setup: Setup
    account: Account
    prompt: str | None
    minimum_given: bool
    expires: timedelta | None
    """None leaves an earlier expiry as it is, and zero cancels it."""
    remote: Remote | None
    verify_first: bool
    take_over: bool
    create_role: bool
    yes: bool


@dataclass(frozen=True, kw_only=True)
class Draft:
    plan: Plan
    artifact: Artifact
    output: PrefixOutput
    setup: Setup
    label: Label
    stack: Stack


def draft(order: Order, found: Live | None, market: Market, aws: Aws) -> Draft:
    """Prices and free quota change by the day, and must not turn an unchanged deployment into an update."""
    kept = None
    if found and (as_placed := _as_placed(order.wishes, found, aws)):
        with suppress(FirstpingError):  # a new model may not fit the old instances
            kept = _draft(order, as_placed, found, market, aws)
    if found and kept and (found.heads_for(kept.stack.release.name) or found.takes_components):
        return kept
    fresh = _draft(order, order.wishes, found, market, aws)
    # If quota must be asked for anyway, then for the type that is in use.
    return kept if kept and market.has_room(fresh.plan.instance) is False else fresh


def _as_placed(wishes: Wishes, found: Live, aws: Aws) -> Wishes | None:
    """Pinned to the endpoint's own instance types, unless the user has since asked for something else."""
    if not found.ours or found.status in ("Failed", "Deleting"):
        return None
    with explained(found.name):
        config = find(aws, "EndpointConfig", found.pending) if found.pending else found.config
        label = label_for(aws, found.name, "EndpointConfig", config) if config else None
    if not (config and label and (found.takes_components or label.wishes == digest(wishes))):
        return None
    first, *others = instance_types(config["ProductionVariants"][0])
    if wishes.instance not in (None, first):
        return None
    return structs.replace(
        wishes, instance=first, fallback=tuple(others) if wishes.fallback is None else wishes.fallback
    )


def _draft(order: Order, wishes: Wishes, found: Live | None, market: Market, aws: Aws) -> Draft:
    account, setup = order.account, order.setup
    plan = plan_for(order.inputs, order.recipe, wishes, aws.region, market)
    artifact = Artifact.of(order.inputs, with_scheme(order.recipe, plan.scheme), parse_image(plan.image))
    # An upload under another key, or under none, must not pass for this one.
    folder = artifact.key + (f"-{digest(setup.kms_key)}" if setup.kms_key else "")
    output = PrefixOutput(aws, S3Uri.parse(artifact_in(account, folder).uri), account.id, setup.kms_key)
    serving = found if found and found.is_serving else None
    if serving and serving.component and order.minimum_given:
        setup = structs.replace(setup, component=True)
    was_expiring = bool(serving and serving.label and serving.label.expiring)
    label = Label(
        endpoint=found.name if found else order.name,
        chat=bool(artifact.model.chat_template),
        source=order.inputs.own.source.uri,
        usd_per_hour=plan.usd_per_hour,
        scaling=setup.scaling,
        expiring=was_expiring if order.expires is None else bool(order.expires),
        encrypted=setup.kms_key is not None,
        wishes=digest(order.wishes),
    )
    stack = make_stack(label, plan.placement, setup, output.uri, account.role)
    if serving and serving.component and setup.component:
        roomy = make_stack(label, plan.placement, setup, output.uri, account.role, spare_instance=True)
        has_room = serving.endpoint["EndpointConfigName"] == roomy.resource("EndpointConfig").name
        stack = roomy if has_room or serving.release != stack.release.name else stack
    return Draft(plan=plan, artifact=artifact, output=output, setup=setup, label=label, stack=stack)
