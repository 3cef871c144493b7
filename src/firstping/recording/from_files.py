"""Records a fingerprint afterwards, from what training saved."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path

from msgspec import structs

from firstping import cache
from firstping.building.carrying import hash_of
from firstping.building.inputs import Inputs
from firstping.building.manifest import read_manifest
from firstping.checkpoint.companions import template_files, tokenizer_files
from firstping.checkpoint.model import Checkpoint
from firstping.errors import on_disk
from firstping.fingerprints import Base, Fingerprint
from firstping.progress import Progress
from firstping.recording.conversation import OwnProbe
from firstping.recording.live import Model
from firstping.recording.loading import explained, load_model, load_tokenizer, quickened, secluded, with_adapter
from firstping.recording.record import record
from firstping.storage.files import File
from firstping.storage.folder import LocalFile
from firstping.storage.output import MANIFEST
from firstping.transforms.recipe import Recipe
from firstping.words import MIB

_CONFIGS = ("config.json", "generation_config.json", "model.safetensors.index.json", "pytorch_model.bin.index.json")


def record_files(inputs: Inputs, recipe: Recipe, probes: Sequence[OwnProbe], progress: Progress) -> Fingerprint:
    own, base = inputs.own, inputs.base
    with (
        on_disk("the cache"),
        # Windows cannot delete weights that are still mapped.
        tempfile.TemporaryDirectory(dir=cache.writable_folder("scratch"), ignore_cleanup_errors=True) as name,
    ):
        scratch = Path(name).absolute()
        own_folder = _laid_out(own, scratch / "own", progress, as_adapter=own.adapter is not None)
        base_folder = _laid_out(base, scratch / "base", progress, as_adapter=False) if base else None
        # peft copies offloaded weights to their own path less its first slash, so below the working folder.
        with progress.waiting("Loading the model with transformers"), secluded(), chdir(scratch):
            tokenizer = load_tokenizer(own, own_folder, base_folder)
            tokenizer.chat_template = recipe.chat_template or tokenizer.chat_template
            base_model = (
                load_model(base, base_folder, recipe.trained_on, scratch / "a") if base and base_folder else None
            )
            if own.adapter:
                model, base_model = with_adapter(base_model, own, own.adapter, own_folder, scratch / "a"), None
            else:
                model = load_model(own, own_folder, None, scratch / "b")
        with progress.waiting("Scoring the probes"), secluded(), chdir(scratch), explained(own):
            if base_model and (rows := _rows(model)) > _rows(base_model):  # the probes may hold the added tokens
                base_model.resize_token_embeddings(rows, mean_resizing=False)
            recorded = record(quickened(model), tokenizer, probes, base_model and quickened(base_model))
    # Files do not say how training loaded an unquantized base, so that stays open unless the user said.
    trained_on = recorded.base.trained_on if recorded.base and recipe.trained_on else None
    return structs.replace(
        recorded,
        origin="files",
        base=Base(name=base.source.uri, revision=base.source.revision, trained_on=trained_on) if base else None,
        adapter_hash=hash_of(own.adapter) if own.adapter else None,
        merged_in_4bit=recorded.merged_in_4bit or _built_from_4bit(own),
    )


def _rows(model: Model) -> int:
    return int(model.get_input_embeddings().num_embeddings)


def _built_from_4bit(own: Checkpoint) -> bool:
    return MANIFEST in own.files and "fine-tune-lost" in read_manifest(own.files[MANIFEST]).warnings


def _laid_out(checkpoint: Checkpoint, folder: Path, progress: Progress, *, as_adapter: bool) -> Path:
    """Just the files that were read, so that transformers loads those and no others."""
    held = checkpoint.source.files
    files = tokenizer_files(held) | template_files(held)
    if as_adapter:
        files |= {name: file for name, file in held.items() if name.startswith("adapter_")}
    else:
        files |= {name: held[name] for name in (*_CONFIGS, *checkpoint.weight_files) if name in held}
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        _place(file, folder / name, progress)
    return folder


def _place(file: File, path: Path, progress: Progress) -> None:
    if isinstance(file, LocalFile):
        try:
            path.symlink_to(file.path.resolve())
        except OSError:  # Windows allows links only to some users
            shutil.copyfile(file.path, path)
        return
    with path.open("wb") as stream, progress.transfer(f"Downloading {path.name}", file.size) as advance:
        for offset in range(0, file.size, 32 * MIB):
            advance(stream.write(file.read(offset, 32 * MIB)))
