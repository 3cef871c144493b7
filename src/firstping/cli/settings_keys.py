"""Which keys of firstping.toml reach which command. The keys are the commands' own options."""

from collections.abc import Collection

import click

TABLE_ONLY = frozenset({"output", "format", "endpoint", "script"})
"""These mean different things to different commands, or choose what a command looks at."""

_ARGUMENT_KEYS = {"status": "name", "logs": "name", "token": "name", "verify": "name"}
"""Only commands that change nothing take their endpoint from the file: `delete $UNSET --yes` must fail."""
_MAY_NOT_ASK = frozenset({"deploy", "build"})
"""What a committed `yes` answers for. Nothing is deleted or rolled back on a file's word."""
_OF_ACCESS = frozenset({"region", "profile", "offline", "json"})
_COMPLETED_BY_PLAN = frozenset({"image", "ami", "env"})
"""To `deploy` these are a start, and to `check` all that there is, so it would find the rest missing."""
_OF_THE_JOB = frozenset({"role", "bucket", "subnet", "security-group", "tag"})
"""Meant for `deploy`, and of use to `build` only in AWS."""
_WAITING_FOR = {
    **dict.fromkeys(("port", "engine", "once"), "local"),
    **dict.fromkeys(("workers", "worker-instance", "hub-secret"), "remote"),
}
"""Without its flag, such an option would be refused."""


def spelled(key: str) -> str:
    return key.lower().replace("_", "-")


def key_of(option: click.Parameter) -> str:
    return max(option.opts, key=len).lstrip("-")


def keys_of(command: click.Command) -> dict[str, click.Parameter]:
    keys = {key_of(each): each for each in command.params if isinstance(each, click.Option) and each.expose_value}
    if command.name not in _MAY_NOT_ASK:
        keys.pop("yes", None)
    keys.pop("take-over", None)  # consent to replace one endpoint, which must not stand for every later one
    first = next((each for each in command.params if isinstance(each, click.Argument)), None)
    if first and (key := "source" if first.name == "source" else _ARGUMENT_KEYS.get(command.name or "")):
        return {key: first, **keys}
    return dict(keys)


def turn_off(context: click.Context, option: click.Parameter, given: bool) -> None:
    """The callback of each --no-KEY."""
    if given:
        turned_off(context).add(str(option.name).removeprefix("no_"))


def turned_off(context: click.Context) -> set[str]:
    """Return the keywords for which this call has a --no-KEY."""
    keys: set[str] = context.meta.setdefault("firstping.turned_off", set())
    return keys


def is_typed_only(command: click.Command, key: str) -> bool:
    return key not in keys_of(command) and any(key_of(each) == key for each in command.params)


def reaches(command: str, key: str, *, top_level: bool, in_use: Collection[str]) -> bool:
    """Whether a key that the command takes applies to this call, which has the options `in_use`."""
    if key in _WAITING_FOR:
        return _WAITING_FOR[key] in in_use
    if command == "build" and top_level and key in _OF_THE_JOB:
        return "remote" in in_use
    if command == "check" and top_level:
        another_deployment = "script" in in_use or "endpoint" in in_use
        return key in _OF_ACCESS if another_deployment else key not in _COMPLETED_BY_PLAN
    return True
