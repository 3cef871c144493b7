"""Putting the artifact in S3, unless it is there already."""

from dataclasses import replace

from firstping.api.deploying.proposing import Intent
from firstping.aws import Aws
from firstping.fingerprints import FILE_NAME
from firstping.hosting.account.identity import ensure_bucket
from firstping.hosting.releases.artifacts import claim
from firstping.remote.run import build_remotely, clear_up_after
from firstping.storage.bucket import Bucket
from firstping.storage.s3 import S3Uri, list_objects
from firstping.storage.sources import Access


def upload(intent: Intent, access: Access) -> None:
    aws, account, draft = access.aws, intent.order.account, intent.draft
    if not intent.under_way:
        ensure_bucket(aws, account)
        claim(aws, account, draft.stack.name, draft.output.uri, draft.setup.kms_key)
    if draft.output.holds() == "artifact":
        access.progress.say("The artifact is already uploaded")
        _add_fingerprint(intent, aws)
        if intent.job:
            clear_up_after(intent.job, draft.output, access)
    elif intent.job:
        build_remotely(replace(intent.job, artifact=draft.artifact), draft.output, access)
    else:
        draft.artifact.write(draft.output, access.progress)


def _add_fingerprint(intent: Intent, aws: Aws) -> None:
    """For an upload by a run that could not record one. Nothing else is touched, since it may be serving."""
    fingerprint, prefix = intent.draft.artifact.fingerprint, S3Uri.parse(intent.draft.output.uri)
    if fingerprint and FILE_NAME not in list_objects(aws, prefix):
        bucket, encoded = (
            Bucket(aws, prefix.bucket, intent.order.account.id, intent.draft.setup.kms_key),
            fingerprint.encode(),
        )
        bucket.upload(prefix.key + FILE_NAME, [encoded], len(encoded), {})
