"""What a source holds, read from headers and small files alone."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from firstping.checkpoint.tensor import Tensor
from firstping.findings import Finding
from firstping.storage.files import File, Source

Json = Mapping[str, Any]


@dataclass(frozen=True)
class Adapter:
    config: Json
    """adapter_config.json."""
    tensors: Mapping[str, Tensor]
    file: File
    """Where the tensors lie."""
    format: Literal["PEFT", "mlx-lm", "Unsloth"] = "PEFT"
    """What `config` and `tensors` were converted from. Unless it is PEFT, no container reads the files rightly."""

    @property
    def config_location(self) -> str:
        return re.sub(r"adapter(?:_model|s)\.\w+$", "adapter_config.json", self.file.location)


@dataclass(frozen=True)
class Checkpoint:
    """A full model, an adapter, or both. A transform returns a changed copy and computes nothing."""

    source: Source
    config: Json = field(default_factory=dict)
    """config.json; empty where there is none."""
    generation_config: Json = field(default_factory=dict)
    tokenizer_config: Json = field(default_factory=dict)
    chat_template: str | None = None
    """The default template, from whichever file holds it."""
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    weights_format: Literal["safetensors", "pickle"] | None = None
    weight_files: tuple[str, ...] = ()
    """The files that `tensors` were read from."""
    files: Mapping[str, File] = field(default_factory=dict)
    """Every other file, by its path."""
    run_files: Mapping[str, File] = field(default_factory=dict)
    """Those of the training run's folder, where the model lies in a folder of that, such as checkpoint-500."""
    adapter: Adapter | None = None
    findings: tuple[Finding, ...] = ()
    """Defects met while reading, and what the transforms have to say."""
    steps: tuple[str, ...] = ()
    """What the transforms did, in words."""
    skips_thinking: bool = False
    """Its fingerprint shows that it does not write the `<think>` with which its template begins a reply."""

    def after(self, step: str, **changes: Any) -> "Checkpoint":
        """A copy with these changes, which records the step that made them."""
        return replace(self, steps=(*self.steps, step), **changes)

    def noting(self, *findings: Finding) -> "Checkpoint":
        return replace(self, findings=(*self.findings, *findings))
