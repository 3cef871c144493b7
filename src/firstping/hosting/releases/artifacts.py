"""Uploaded artifacts: which endpoint names have a claim on each, what it holds, and erasing it.

    firstping/artifacts/<hash>/...          the files, which SageMaker downloads whole
    firstping/endpoints/<name>/<hash>       a claim, written before the upload starts

A claim is how an upload is found again when no SageMaker resource points to it yet.
"""

import json
import re
from collections import defaultdict
from collections.abc import Set
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct

from firstping.aws import Aws, error_code
from firstping.errors import refusal
from firstping.hosting.account.identity import Account
from firstping.hosting.resources import paged
from firstping.storage.bucket import Bucket
from firstping.storage.output import MANIFEST

ARTIFACTS = "firstping/artifacts/"
CLAIMS = "firstping/endpoints/"
CLAIM_FORMAT = 1

_KEYS_PER_DELETE = 1000
_LONGEST_UPLOAD = timedelta(days=2)


class Artifact(Struct, frozen=True, order=True):
    bucket: str
    digest: str

    @property
    def prefix(self) -> str:
        return f"{ARTIFACTS}{self.digest}/"

    @property
    def uri(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}"

    @property
    def bucket_option(self) -> str:
        """The value of --bucket that uploads here."""
        return self.bucket

    def claim_key(self, name: str) -> str:
        return f"{CLAIMS}{name.lower()}/{self.digest}"


class Contents(Struct, frozen=True):
    sizes: dict[str, int]
    """Bytes by key."""
    unfinished: tuple[tuple[str, str], ...]
    """The key and id of each multipart upload, whose parts are billed though no listing shows them."""


def artifact_in(account: Account, digest: str) -> Artifact:
    """Return the place in the account's bucket for the artifact with this hash."""
    return Artifact(account.bucket, digest)


def artifact_at(uri: str) -> Artifact | None:
    """None for a place where firstping does not upload."""
    parts = re.fullmatch(rf"s3://([^/]+)/{ARTIFACTS}([^/]+)/", uri)
    return Artifact(parts[1], parts[2]) if parts else None


def claim(aws: Aws, account: Account, name: str, artifact_uri: str, kms_key: str | None = None) -> None:
    artifact = artifact_at(artifact_uri)
    if artifact is None:
        raise ValueError(f"{artifact_uri} is not a folder of {ARTIFACTS}")
    body = json.dumps({"format": CLAIM_FORMAT, "endpoint": name, "artifact": artifact_uri}).encode()
    Bucket(aws, artifact.bucket, account.id, kms_key).upload(artifact.claim_key(name), [body], len(body), {})


def claims(aws: Aws, bucket: str) -> dict[Artifact, set[str]]:
    """The endpoint names, in lower case, that have claimed each of a bucket's artifacts."""
    names = defaultdict(set)
    for each in paged(aws.client("s3"), "list_objects_v2", "Contents", Bucket=bucket, Prefix=CLAIMS):
        if parts := re.fullmatch(rf"{CLAIMS}([^/]+)/([^/]+)", each["Key"]):
            names[Artifact(bucket, parts[2])].add(parts[1])
    return dict(names)


def claimed_after(aws: Aws, name: str, ours: Artifact, once_whole: Set[Artifact]) -> set[Artifact]:
    """What another run for this name may be working on: it was claimed or finished later than `ours` was claimed,
    or is still being uploaded, unlike those that were `once_whole`. Only S3's own clock is compared."""

    def times(prefix: str) -> dict[str, datetime]:
        listed = paged(aws.client("s3"), "list_objects_v2", "Contents", Bucket=ours.bucket, Prefix=prefix)
        return {each["Key"].rpartition("/")[2]: each["LastModified"] for each in listed}

    claimed = times(f"{CLAIMS}{name.lower()}/")
    others = {Artifact(ours.bucket, digest): at for digest, at in claimed.items() if digest != ours.digest}
    if ours.digest not in claimed:
        return set(others)

    def touched(artifact: Artifact) -> datetime:
        if_unfinished = others[artifact] + _LONGEST_UPLOAD * (artifact not in once_whole)
        return max(others[artifact], times(artifact.prefix + MANIFEST).get(MANIFEST, if_unfinished))

    return {artifact for artifact in others if touched(artifact) > claimed[ours.digest]}


def release(aws: Aws, name: str, artifact: Artifact) -> None:
    aws.client("s3").delete_object(Bucket=artifact.bucket, Key=artifact.claim_key(name))


def contents(aws: Aws, artifact: Artifact) -> Contents:
    s3, where = aws.client("s3"), {"Bucket": artifact.bucket, "Prefix": artifact.prefix}
    sizes = {each["Key"]: each["Size"] for each in paged(s3, "list_objects_v2", "Contents", **where)}
    try:
        uploads: list[Any] = list(paged(s3, "list_multipart_uploads", "Uploads", **where))
    except Exception as error:
        # A notebook's role often lacks this one right, which must not keep it from deleting the files.
        if error_code(error) != "AccessDenied":
            raise
        uploads = []
    return Contents(sizes, tuple((each["Key"], each["UploadId"]) for each in uploads))


def erase(aws: Aws, artifact: Artifact) -> None:
    s3 = aws.client("s3")
    # First, so that what a failure leaves never looks whole.
    s3.delete_object(Bucket=artifact.bucket, Key=artifact.prefix + MANIFEST)
    held = contents(aws, artifact)
    for key, upload_id in held.unfinished:
        try:
            s3.abort_multipart_upload(Bucket=artifact.bucket, Key=key, UploadId=upload_id)
        except Exception as error:
            if error_code(error) != "NoSuchUpload":
                raise
    objects = [{"Key": key} for key in held.sizes]
    for start in range(0, len(objects), _KEYS_PER_DELETE):
        batch = {"Objects": objects[start : start + _KEYS_PER_DELETE], "Quiet": True}
        # This call succeeds even when it deletes nothing.
        if failures := s3.delete_objects(Bucket=artifact.bucket, Delete=batch).get("Errors"):
            raise refusal(
                "iam-denied" if failures[0]["Code"] == "AccessDenied" else "aws-error",
                f"S3 did not delete {failures[0]['Key']}: {failures[0]['Message']}",
                fix="mend what AWS names, then run the same command again",
                location=artifact.uri,
            )
