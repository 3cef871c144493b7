"""What `list`, `status`, `logs` and `token` return. `--json` prints these, field for field."""

from datetime import datetime

from msgspec import Struct

from firstping.findings import Report
from firstping.stack.setup import Scaling
from firstping.stack.tags import Verdict


class Running(Struct, frozen=True, kw_only=True):
    """An endpoint and its bill. None is unknown, and never zero."""

    name: str
    region: str
    status: str
    created: datetime
    ours: bool | None = None
    """Whether firstping made it."""
    instances: dict[str, int] | None = None
    """How many of each type run now, with those of an update. For one that is starting, how many it asked for."""
    asleep: bool = False
    serverless: bool = False
    usd_per_hour: float | None = None
    price_basis: tuple[str, ...] = ()
    usd_so_far: float | None = None
    """An estimate: its age at today's rate."""
    rate_varied: bool = False
    """It scales or was updated, so today's rate may not have held all along."""
    expires: datetime | None = None


class Listed(Report, frozen=True, kw_only=True):
    regions: tuple[str, ...]
    """Those that answered."""
    endpoints: tuple[Running, ...]
    usd_per_hour: float
    """Of those whose cost is known."""


class Traffic(Struct, frozen=True, kw_only=True):
    requests: int
    errors: int
    mean_latency_s: float | None
    longest_latency_s: float | None


class Component(Struct, frozen=True, kw_only=True):
    name: str
    status: str | None
    copies: int | None
    failure: str | None


class Status(Report, frozen=True, kw_only=True):
    endpoint: Running
    source: str | None = None
    """As it was given to `deploy`."""
    origins: dict[str, str]
    """The `adapter` and its `base`, or the `model`, each with its `@revision` if it has one."""
    quantized: str | None = None
    verdict: Verdict | None = None
    image: str | None = None
    artifact: str | None = None
    context: int | None = None
    env: dict[str, str]
    settings: dict[str, str]
    """What the user chose, which an update keeps."""
    temporary_endpoint: Running | None = None
    components: tuple[Component, ...] = ()
    scaling: Scaling | None = None
    """Of an endpoint that firstping made."""
    instance_range: tuple[int, int] | None = None
    """The least and the most that autoscaling allows."""
    release: str | None = None
    previous_release: str | None = None
    """What `rollback` returns to."""
    pending_release: str | None = None
    subnets: tuple[str, ...] = ()
    security_groups: tuple[str, ...] = ()
    network_isolation: bool | None = None
    openai_url: str | None = None
    last_hour: Traffic | None = None
    last_day: Traffic | None = None
    flags: str = ""
    """The options with which another command reaches the same account and region."""


class LogLine(Struct, frozen=True):
    time: datetime
    stream: str
    text: str


class Logged(Report, frozen=True, kw_only=True):
    lines: tuple[LogLine, ...]


class Token(Report, frozen=True, kw_only=True):
    token: str
    expires: datetime
    url: str | None = None
