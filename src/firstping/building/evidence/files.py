"""Finds the files that record how an adapter was trained. One that cannot be read or parsed is no evidence."""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from firstping.building.evidence.settings import (
    Evidence,
    Settings,
    of_a_script,
    of_a_tool,
    of_transformers,
    of_unsloth,
)
from firstping.checkpoint.config import quantization_config
from firstping.checkpoint.model import Adapter
from firstping.checkpoint.trainer_configs import lenient_bytes, lenient_json, lenient_text, trainer_configs
from firstping.checkpoint.unpickle import unpickle_attributes
from firstping.errors import FirstpingError
from firstping.storage import training_args
from firstping.storage.files import File, Source
from firstping.words import printable

_LIST = re.compile(r"(?:^[ \t]*[-*+][ \t].*\n?)+", re.MULTILINE)
_ITEM = re.compile(r"^[ \t]*[-*+][ \t]+[`*]*(\w+)[`*]*:[`*]*(.*)", re.MULTILINE)


def beside(adapter: Adapter, folder: Source, whole: Source) -> Iterator[Evidence]:
    """Yield the evidence in the adapter's `folder`, in the run's folder above it, and in the training job."""
    found = list(_in_folder(folder.files, ""))
    path = next((name for name, file in whole.files.items() if file is adapter.file), "")
    if step := re.fullmatch(r"(?:(.*)/)?checkpoint-[^/]*/[^/]*", path):
        found += _in_folder((whole.below(step[1]) if step[1] else whole).files, "../")
    found.append(of_unsloth(Settings(adapter.config), "Unsloth's keys in adapter_config.json"))
    found.append(of_a_script(Settings(whole.hyperparameters), "the training job's hyperparameters"))
    return filter(None, found)


def of_config(file: File, where: str) -> Evidence | None:
    """Read a config.json. One that is not quantized says nothing, since it may be a copy of the base's."""
    return of_transformers(Settings(quantization_config(lenient_json(file))), where)


def _in_folder(files: Mapping[str, File], prefix: str) -> Iterator[Evidence | None]:
    by_name = {name.lower(): file for name, file in files.items()}
    if config := by_name.get("config.json"):
        yield of_config(config, f"{prefix}config.json")
    if card := by_name.get("readme.md"):
        for listed in _LIST.findall(lenient_text(card)):  # as PEFT 0.5.0 wrote it, in `create_or_update_model_card`
            yield of_transformers(Settings(dict(_ITEM.findall(listed))), f"the settings listed in {prefix}README.md")
    for name, values in trainer_configs(files):
        settings, where = Settings(values), printable(f"{prefix}{name}")
        yield of_a_tool(settings, where) or (of_a_script(settings, where) if name.lower() == "args.json" else None)
    if arguments := by_name.get(training_args.NAME):
        pickled = training_args.pickle_without_secrets(lenient_bytes(arguments, training_args.MOST_BYTES))
        with suppress(FirstpingError):
            values = unpickle_attributes(io.BytesIO(pickled), arguments)
            yield of_a_script(Settings(values), f"{prefix}{training_args.NAME}")
