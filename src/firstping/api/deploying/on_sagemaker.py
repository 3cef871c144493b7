"""`deploy` on SageMaker: all that only reads comes before the question, and all that spends comes after it."""

from dataclasses import replace

from firstping.api.deploying.drafting import Order
from firstping.api.deploying.examples import boto3_example
from firstping.api.deploying.first_answer import first_prompt
from firstping.api.deploying.proposing import Intent, agreed, propose
from firstping.api.deploying.proving import with_fingerprint, worth_saying
from firstping.api.deploying.releasing import Outcome, release
from firstping.api.deploying.uploading import upload
from firstping.api.endpoint import Endpoint
from firstping.api.invoke import schema_for
from firstping.aws import Aws
from firstping.errors import FirstpingError, with_leftovers
from firstping.findings import Finding, ranked
from firstping.hosting.account.new_role import ensure_role
from firstping.hosting.deleting.leftovers import leftovers
from firstping.hosting.invoking.openai_route import base_url, speaks_openai
from firstping.storage.sources import Access
from firstping.words import hourly


def deploy_sagemaker(order: Order, access: Access) -> Endpoint:
    aws, progress = access.aws, access.progress
    with progress.waiting("Planning, and checking the account"):
        intent = propose(order, access)
    if not intent.proposal.ok:
        raise FirstpingError(*intent.proposal.findings)
    progress.show(intent.proposal)
    intent = agreed(intent, aws, progress)

    draft = replace(intent.draft, artifact=with_fingerprint(intent.draft.artifact, access))
    intent = replace(intent, draft=draft)
    try:
        ensure_role(aws, order.account, draft.setup, progress, remote=intent.job is not None)
        upload(intent, access)
        outcome = release(intent, access)
    except BaseException as error:
        lost_the_name = isinstance(error, FirstpingError) and error.findings[0].cause == "name-taken"
        updating = intent.live is not None or lost_the_name
        left = leftovers(aws, draft.stack, draft.plan.usd_per_hour, draft.output.uri, updating=updating)
        raise with_leftovers(error, *([left] if left else [])) from error.__cause__
    return _endpoint(intent, outcome, aws)


def _endpoint(intent: Intent, outcome: Outcome, aws: Aws) -> Endpoint:
    draft, answer, verified = intent.draft, outcome.answer, outcome.verified
    plan, name, component = draft.plan, draft.stack.name, draft.stack.component
    schema, wrong = schema_for(plan.image, plan.env), verified.verdict == "mismatch"
    delete_command = f"firstping delete {name} {aws.flags}"
    findings = [*verified.findings, *outcome.findings]
    if wrong and outcome.change != "reverted":
        message = f"the endpoint {name} still runs, at {hourly(plan.usd_per_hour)}"
        findings.append(Finding("leftovers", "warning", message, f"remove it with `{delete_command}`"))
    foreseen = (each for each in intent.proposal.findings if (each.cause, each.severity) != ("update", "note"))
    return Endpoint(
        endpoint=name,
        component=component,
        region=aws.region,
        profile=aws.profile,
        change=outcome.change,
        previous=outcome.previous or None,
        artifact=draft.output.uri,
        steps=draft.artifact.model.steps,
        plan=plan,
        scaling=draft.setup.scaling,
        expires=outcome.expires and outcome.expires.replace(microsecond=0),
        fallback=next((each for each in plan.fallbacks if each.instance == outcome.running_on), None),
        prompt=first_prompt(draft.artifact.model, intent.order.prompt),
        reply=answer.reply,
        request=answer.request,
        example=boto3_example(aws, name, answer.request, schema, component) if answer.request and not wrong else "",
        openai_url=base_url(aws, name, component) if speaks_openai(schema, draft.label.chat) and not wrong else None,
        delete_command=delete_command,
        verdict=verified.verdict,
        verification=verified,
        findings=ranked([*findings, *foreseen, *worth_saying(answer, verified)]),
        skipped=(*intent.proposal.skipped, *verified.skipped),
    )
