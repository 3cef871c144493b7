"""Each AWS call of a command fails in turn. A second run finishes the job, and `delete` leaves nothing.

An ordinary run fails one write in six, and one read in 36. `make test-exhaustive` fails every call.
"""

from collections import Counter
from itertools import cycle

import pytest

from tests import policy
from tests.command import firstping
from tests.standin import registry

PLAIN = ("--instance", "ml.g5.xlarge", "--max-instances", 2)
COMPONENT = ("--instance", "ml.g5.xlarge", "--min-instances", 0, "--expires", "4h")
TRIAL = ("--instance", "ml.g5.xlarge", "--stop", "a", "--verify-first")
SAMPLED = 6


def forms(usual, **more):
    names = {PLAIN: "plain", COMPONENT: "component", **{form: name for name, form in more.items()}}
    whole = [pytest.param(form, 1, id=name, marks=pytest.mark.exhaustive) for form, name in names.items()]
    return pytest.mark.parametrize(("form", "every"), [pytest.param(usual, SAMPLED, id="sampled"), *whole])


@pytest.fixture(autouse=True)
def whole_pages(monkeypatch):
    for size in ("PAGE_SIZE", "_TAGS_PER_PAGE"):  # or many of the calls would only be further pages
        monkeypatch.setattr(registry, size, 50)


@pytest.fixture
def held(standin, bot):
    return lambda: (Counter(each.partition("/")[0] for each in standin.resources()), len(bot.stored()))


@pytest.fixture
def calls_of(standin, bot, every):
    """Runs a command, and lists each of its calls as an operation and how many of the same came before."""

    def run(command):
        standin.calls.clear()
        assert command().status == 0
        assert [call.operation for call in standin.calls if not policy.allowed(call)] == []
        counts = Counter(call.operation for call in standin.calls)
        calls = [(operation, before) for operation, count in counts.items() for before in range(count)]
        writes = [call for call in calls if call[0] in bot.writes()]
        reads = [call for call in calls if call not in writes]
        return [*writes[::every], *reads[:: every**2]]

    return run


@pytest.fixture
def despite(standin):
    """Runs a command with one call failing, and again if it says that it did not finish."""

    def run(call, command):
        standin.fail(call[0], "ExpiredTokenException", after=call[1])
        first = command()
        standin.forget_faults()
        if first.status or "run the same command again" in first.words:
            second = command()
            assert second.status == 0, (call, second.words)

    return run


def delete():
    return firstping("delete", "bot", "--yes")


def rollback():
    return firstping("rollback", "bot")


@forms(COMPONENT)
def test_deploy(bot, held, calls_of, despite, form):
    calls, whole = calls_of(lambda: bot.deploy("one", *form)), held()
    for call in calls:
        assert (delete().status, held()) == (0, ({}, 0)), call
        despite(call, lambda: bot.deploy("one", *form))
        assert (bot.says(), held()) == ("one", whole), call


@forms(PLAIN, trial=TRIAL)
def test_update(bot, held, calls_of, despite, form):
    models = cycle(["one", "two", "three"])
    for _ in range(3):
        calls, whole = calls_of(lambda: bot.deploy(next(models), *form)), held()
    for call, model in zip(calls, models, strict=False):
        despite(call, lambda model=model: bot.deploy(model, *form))
        assert (bot.says(), held()) == (model, whole), call
    assert (rollback().status, delete().status, held()) == (0, 0, ({}, 0))


@forms(PLAIN)
def test_rollback(bot, held, calls_of, despite, form):
    bot.deploy("one", *form)
    bot.deploy("two", *form)
    calls, whole = calls_of(rollback), held()
    for call, model in zip(calls, cycle(["two", "one"]), strict=False):
        despite(call, rollback)
        assert (bot.says(), held()) == (model, whole), call


@forms(COMPONENT)
def test_delete(bot, held, calls_of, despite, form):
    bot.deploy("one", *form)
    for call in calls_of(delete):
        bot.deploy("one", *form)
        despite(call, delete)
        assert held() == ({}, 0), call


@forms(PLAIN)
@pytest.mark.exhaustive
def test_a_write_whose_reply_is_lost_is_not_made_twice_and_delete_finds_it(standin, bot, held, calls_of, form):
    def lifetime():
        return [bot.deploy(model, *form) for model in ("one", "two")][-1]

    operations = {operation for operation, _ in calls_of(lifetime)} & set(bot.writes())
    for operation in sorted(operations):
        assert (delete().status, held()) == (0, ({}, 0)), operation
        standin.fail(operation, "ExpiredTokenException", lost=True)
        for model in ("one", "two"):
            assert bot.deploy(model, *form).status == 0 or bot.deploy(model, *form).status == 0, operation
        assert (rollback().status, bot.says()) == (0, "one"), operation
