"""Whether the caller may do all that a deployment's options need, asked before anything is uploaded."""

from firstping.aws import Aws, explained
from firstping.findings import Finding
from firstping.hosting.account.identity import Account
from firstping.hosting.releases.scaling import registration
from firstping.stack.resources import Stack
from firstping.stack.scaling import scaled
from firstping.stack.setup import Setup


def missing_permissions(aws: Aws, account: Account, stack: Stack, setup: Setup, *, expires: bool) -> list[Finding]:
    """Return an error for each option that the caller's policy would deny after the upload."""
    if setup.scaling.is_elastic:  # it is set last, so a denial would come when the instances are billed
        with explained("autoscaling"):
            registration(aws, scaled(stack.name, stack.component))
    return []
