"""Finds out whether a full model already holds an adapter that lies in a folder below it."""

import shlex
from collections.abc import Callable

import numpy as np

from firstping.checkpoint.floats import as_float32, cast
from firstping.checkpoint.model import Adapter, Checkpoint
from firstping.checkpoint.names import DiskNames, unwrapped
from firstping.checkpoint.read import adapter_folders, read_checkpoint
from firstping.checkpoint.tensor import FLOATS, Tensor
from firstping.errors import FirstpingError, refusal
from firstping.findings import Finding

_SAMPLED_WEIGHTS = 8
_SAMPLED_ROWS = 16


def check_adapters_below(model: Checkpoint, open_base: Callable[[Adapter], Checkpoint]) -> Checkpoint:
    """Refuse a model that is only the base of such an adapter, and warn where that base cannot be compared."""
    for folder in adapter_folders(model.source):
        below = read_checkpoint(model.source.below(folder))
        if not below.adapter:
            continue
        try:
            is_base = _equals_base(model, open_base(below.adapter), below.adapter)
        except FirstpingError:
            is_base = None
        merge_it = f"name {shlex.quote(below.source.uri)} as the source, with --base {shlex.quote(model.source.uri)}"
        if is_base:
            message = f"these weights are the base's; the fine-tune is the adapter in {folder}/"
            fix = f"{merge_it}; to deploy the base itself, move {folder}/ out of it"
            raise refusal("fine-tune-lost", message, fix=fix, location=model.source.uri)
        if is_base is None:
            message = f"the adapter in {folder}/ is not applied, and nothing shows that these weights already hold it"
            fix = f"if they are only its base, {merge_it}; otherwise --base ORIGINAL lets firstping compare the two"
            model = model.noting(Finding("model-source-wrong", "warning", message, fix, model.source.uri))
    return model


def _equals_base(model: Checkpoint, base: Checkpoint, adapter: Adapter) -> bool | None:
    """Compare the first rows of some adapted weights. None if the two have no such weight in floats."""
    ours, theirs = DiskNames(model.tensors), DiskNames(base.tensors)
    adapted = [f"{unwrapped(name).partition('.lora_B')[0]}.weight" for name in adapter.tensors if ".lora_B" in name]
    names = ((ours.find(name), theirs.find(name)) for name in adapted)
    pairs = [(model.tensors[one], base.tensors[other]) for one, other in names if one and other]
    pairs = [(a, b) for a, b in pairs if a.shape == b.shape and {a.dtype, b.dtype} <= FLOATS]
    return all(_start_alike(*pair) for pair in pairs[:_SAMPLED_WEIGHTS]) if pairs else None


def _start_alike(ours: Tensor, theirs: Tensor) -> bool:
    """A base that was saved again may have been rounded to another dtype."""
    rows = min(_SAMPLED_ROWS, ours.rows)
    rounded = cast(theirs, ours.dtype, "the base")
    return np.array_equal(as_float32(ours).read(0, rows), as_float32(rounded).read(0, rows))
