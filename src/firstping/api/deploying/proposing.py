"""What `deploy` would do on SageMaker, and asking whether it may."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from firstping.api.arguments import ask_first
from firstping.api.deploying.drafting import Draft, Order, draft
from firstping.aws import Aws, explained
from firstping.deployment import NOT_ASKED
from firstping.errors import refusal
from firstping.findings import Finding, Report, ranked
from firstping.hosting.account.caller import missing_permissions
from firstping.hosting.account.market import market
from firstping.hosting.account.preflight import preflight
from firstping.hosting.account.roles import no_role
from firstping.hosting.releases.create import is_wreck
from firstping.hosting.releases.live import Live, look
from firstping.hosting.releases.obstacles import obstacles
from firstping.hosting.resources import find, tags_of
from firstping.progress import Progress
from firstping.remote.job import Job, prepare
from firstping.results import Proposal
from firstping.stack.durations import spelled
from firstping.stack.resources import Stack
from firstping.storage.sources import Access
from firstping.words import hourly


@dataclass(frozen=True, kw_only=True)
class Intent:
    order: Order
    draft: Draft
    proposal: Proposal
    live: Live | None
    """The endpoint that is to be updated."""
    under_way: bool
    """Whether SageMaker already serves or starts this release, so that the artifact is there and the cost agreed."""
    job: Job | None
    trial: bool = False


def propose(order: Order, access: Access) -> Intent:
    aws, account = access.aws, order.account
    found = look(aws, order.name)
    serving = found if found and found.is_serving else None
    count = max(1, order.setup.scaling.min_instances, serving.instance_count if serving else 0)
    offers = market(aws, count=count, updating=serving.name if serving else None)
    drafted = draft(order, found, offers, aws)
    stack = drafted.stack
    found = None if found and found.ours and is_wreck(found, stack) else found
    under_way = bool(found and found.heads_for(stack.release.name))
    live = None if found is None or _is_our_own_start(found, stack) else found

    job = None
    if order.remote and not under_way:
        job = prepare(drafted.artifact, order.remote, account, drafted.setup, access, drafted.output.uri)
    checked, built = (
        preflight(aws, account, drafted.plan.placement, drafted.setup, offers),
        job.report if job else Report(),
    )
    findings = [*drafted.artifact.findings, *drafted.plan.findings, *map(order.wishes.overriding, checked.findings)]
    if under_way or (found and not live):  # it has its instances already
        findings = [each for each in findings if each.cause != "quota"]
    findings += obstacles(aws, live, stack, drafted.label) if live else _namesake(aws, stack)
    findings += missing_permissions(aws, account, stack, drafted.setup, expires=bool(order.expires))
    if live and not under_way and not order.verify_first:
        message = "traffic moves to the new model before its verdict is known, and moves back on a mismatch"
        findings.append(
            Finding("update", "note", message, "to verify it on a temporary endpoint first, add --verify-first")
        )
    proposal = Proposal(
        endpoint=stack.name,
        region=aws.region,
        change="created" if live is None else "unchanged" if _is_unchanged(aws, live, drafted, order) else "updated",
        replaces=((live.label and live.label.source) or live.release) if live and not under_way else None,
        role=account.role,
        artifact=drafted.output.uri,
        plan=drafted.plan,
        setup=drafted.setup,
        expires_in=spelled(order.expires) if order.expires else None,
        remote_build=job.summary if job else None,
        findings=ranked([*findings, *built.findings]),
        skipped=(*(each for each in drafted.plan.skipped if each.why != NOT_ASKED), *checked.skipped, *built.skipped),
    )
    return Intent(order=order, draft=drafted, proposal=proposal, live=live, under_way=under_way, job=job)


def agreed(intent: Intent, aws: Aws, progress: Progress) -> Intent:
    """--yes agrees to the cost. It does not cover a new IAM role, nor somebody else's endpoint."""
    order, live, name = intent.order, intent.live, intent.proposal.endpoint
    take_over = f"firstping did not make {name}. Replace its model, and manage it from now on?"
    if live and not (live.ours or order.take_over or progress.confirm(take_over)):
        message = f"endpoint {name} already exists in {aws.region}, and firstping did not make it"
        raise refusal("name-taken", message, fix="pick another --name, or pass --take-over to update it")
    create_role = f"SageMaker needs an execution role. Create {order.account.role}?"
    if not (order.account.role_exists or order.create_role or progress.confirm(create_role)):
        raise no_role(aws)
    scaling = intent.draft.setup.scaling
    costs_more = not (intent.under_way and (live is None or live.label is None or live.label.scaling == scaling))
    each = f" for each of up to {scaling.max_instances} instances" * (scaling.max_instances > 1)
    question = f"{'Update' if live else 'Deploy'} {name} at {hourly(intent.draft.plan.usd_per_hour)}{each}?"
    ask_first(progress, question, yes=order.yes or not costs_more)
    if live is None or intent.under_way:
        return intent
    offer = "Verify it on a temporary endpoint first? That takes one more start, at the same price."
    return replace(intent, trial=order.verify_first or (not order.yes and bool(progress.confirm(offer))))


def _is_our_own_start(found: Live, stack: Stack) -> bool:
    same_config = found.endpoint["EndpointConfigName"] == stack.resource("EndpointConfig").name
    return found.ours and not found.is_serving and same_config and found.release in ("", stack.release.name)


def _is_unchanged(aws: Aws, live: Live, drafted: Draft, order: Order) -> bool:
    scaling = drafted.setup.scaling
    if not (live.label and live.settled and live.release == drafted.stack.release.name and order.expires is None):
        return False
    with explained(live.name):
        is_tagged = drafted.setup.tags.items() <= tags_of(aws, "Endpoint", live.endpoint).items()
    is_sized = scaling.min_instances <= live.instance_count <= scaling.max_instances
    return is_tagged and is_sized and live.label.scaling == scaling


def _namesake(aws: Aws, stack: Stack) -> Iterator[Finding]:
    """A component's name is unique in the region, and it is made only once the endpoint is running up a bill."""
    with explained(stack.name):
        other = find(aws, "InferenceComponent", stack.component) if stack.component else None
    if other and other["EndpointName"].lower() != stack.name.lower():
        message = f"endpoint {other['EndpointName']} has an inference component named {stack.component}"
        yield Finding("name-taken", "error", message, "pick another --name")
