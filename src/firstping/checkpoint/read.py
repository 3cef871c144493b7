"""Reads a source into a Checkpoint. A defect becomes a finding, so that one bad file hides no other."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TypeVar

from firstping.checkpoint.chat import inline_templates
from firstping.checkpoint.model import Adapter, Checkpoint, Json
from firstping.checkpoint.slips import broken_links, misnamed, mistyped, renaming
from firstping.checkpoint.text import read_json, read_text
from firstping.checkpoint.weights import read_files, read_weights
from firstping.errors import FirstpingError, refusal
from firstping.findings import Finding
from firstping.storage.files import File, Source
from firstping.words import some

T = TypeVar("T")

_CONFIGS = ("config.json", "adapter_config.json")
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


def read_checkpoint(source: Source) -> Checkpoint:
    """What lies at the top of the source, as it is."""
    defects: list[Finding] = []

    def attempt(name: str, read: Callable[[File], T], otherwise: T) -> T:
        try:
            return read(source.files[name]) if name in source.files else otherwise
        except FirstpingError as error:
            defects.extend(error.findings)
            return otherwise

    nothing: Json = {}
    config = attempt("config.json", read_json, nothing)
    tokenizer_config = attempt("tokenizer_config.json", read_json, nothing)
    generation_config = attempt("generation_config.json", read_json, nothing)
    template = (
        attempt("chat_template.jinja", read_text, "")
        or inline_templates(tokenizer_config).get("default")
        or inline_templates(attempt("chat_template.json", read_json, nothing)).get("default")
    )
    weights = read_weights(source, config.get("transformers_weights"))
    defects += weights.defects

    if weights.files and "config.json" in source.files and not defects and not config.get("model_type"):
        fix = "use the config.json that was saved with these weights"
        defects.append(
            Finding("config-invalid", "error", "the config has no model_type", fix, source.locate("config.json"))
        )

    defects += misnamed(source)
    defects += broken_links(source)
    defects += mistyped(config, source.locate("config.json"))
    defects += mistyped(generation_config, source.locate("generation_config.json"))

    adapter = None
    if adapter_files := [name for name in _ADAPTER_WEIGHTS if name in source.files][:1]:
        held = read_files(source, adapter_files, {})
        defects += held.defects
        adapter = Adapter(attempt("adapter_config.json", read_json, nothing), held.tensors, source.files[held.files[0]])
    return Checkpoint(
        source=source,
        config=config,
        generation_config=generation_config,
        tokenizer_config=tokenizer_config,
        chat_template=template or None,
        tensors=weights.tensors,
        weights_format=("safetensors" if ".safetensors" in weights.files[0] else "pickle") if weights.files else None,
        weight_files=weights.files,
        files={name: file for name, file in source.files.items() if name not in (*weights.files, *adapter_files)},
        adapter=adapter,
        findings=(*defects, *_absences(source, bool(weights.files), adapter is not None)),
    )


def find_checkpoint(source: Source) -> Checkpoint:
    """The checkpoint at the top of the source or, if there is none, the only one below it."""
    folders = model_folders(source)
    if not folders or "" in folders:
        return read_checkpoint(source)
    # What lies above a Trainer's checkpoint-N folders is the final model.
    outermost = [folder for folder in folders if not any(folder.startswith(f"{other}/") for other in folders)]
    finals = [folder for folder in outermost if not PurePosixPath(folder).name.startswith("checkpoint-")]
    if len(candidates := finals or outermost) > 1:
        raise refusal(
            "archive-layout",
            f"there is no model at the top, and several lie below it: {some(candidates, 6)}",
            fix=f"name the one to use, such as {shlex.quote(source.locate(candidates[-1]))}",
            location=source.uri,
        )
    inner = read_checkpoint(source.below(candidates[0]))
    return replace(inner, steps=(f"found the model in the folder {candidates[0]}/",))


def model_folders(source: Source) -> list[str]:
    """The folders that hold a config and weights, with checkpoint-9 before checkpoint-10. The top is ""."""
    paths = [name.rpartition("/") for name in source.files if "/._" not in f"/{name}"]
    configured = {folder for folder, _, name in paths if name in _CONFIGS}
    weighted = {
        f for f, _, name in paths if name.endswith(".safetensors") or ("model" in name and name.endswith(".bin"))
    }
    return sorted(configured & weighted, key=lambda folder: (len(folder), folder))


def _absences(source: Source, has_weights: bool, has_adapter: bool) -> list[Finding]:
    """What a model or an adapter cannot do without."""

    def absent(cause: str, name: str, message: str) -> list[Finding]:
        fix = renaming(source, name) or "save the model with save_pretrained, and name the folder that it writes"
        return [Finding(cause, "error", message, fix, source.uri)]

    if has_adapter and "adapter_config.json" not in source.files:
        return absent("config-invalid", "adapter_config.json", "the adapter has no adapter_config.json")
    if has_weights and "config.json" not in source.files and not has_adapter:
        return absent("config-invalid", "config.json", "the weights have no config.json beside them")
    if has_weights or has_adapter:
        return []
    wanted = "adapter_model.safetensors" if "adapter_config.json" in source.files else "model.safetensors"
    held = f"it holds {some(source.files)}" if source.files else "it is empty"
    return absent("weights-missing", wanted, f"there are no weights here, such as {wanted}; {held}")
