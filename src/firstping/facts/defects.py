"""The versions of vLLM that list a model's class and still cannot start it."""

from functools import cache

from msgspec import Struct

from firstping.facts.tables import read_table
from firstping.facts.versions import version_of


class Defect(Struct, frozen=True, kw_only=True):
    model_types: tuple[str, ...]
    vllm_from: str
    fixed_in: str
    transformers_from: str | None = None
    """It shows only beside this transformers or a later one."""
    tensor_prefix: str | None = None
    """It shows only if tensors are stored under this prefix, which a build removes."""
    why: str
    cause: str
    """The slug under which it is reported."""
    sources: tuple[str, ...]


class _Table(Struct):
    defects: tuple[Defect, ...]


def defects(vllm: str | None, model_type: object) -> list[Defect]:
    """Return what this version of vLLM is known to get wrong for a type of model."""
    return [
        each
        for each in _table().defects
        if model_type in each.model_types and version_of(each.vllm_from) <= version_of(vllm) < version_of(each.fixed_in)
    ]


@cache
def _table() -> _Table:
    return read_table("defects", _Table)
