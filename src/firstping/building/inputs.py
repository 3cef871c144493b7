"""Opens what a build reads: the source, and the base that its adapter names."""

import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from firstping.building.carrying import fingerprint_in
from firstping.building.manifest import read_manifest
from firstping.checkpoint.model import Adapter, Checkpoint
from firstping.checkpoint.read import find_checkpoint
from firstping.checkpoint.scrubbing import scrubbed
from firstping.errors import FirstpingError, on_disk, refusal
from firstping.findings import Finding, errors
from firstping.fingerprints import Base, Fingerprint
from firstping.storage.archive import is_archive
from firstping.storage.files import Source
from firstping.storage.output import MANIFEST
from firstping.storage.sources import Access, open_source
from firstping.transforms.lora.settings import read_settings

_HUB_CACHE_PATH = re.compile(r"models--(?P<org>[\w.-]+?)--(?P<name>[\w.-]+)[/\\]snapshots[/\\](?P<commit>[0-9a-f]{40})")


@dataclass(frozen=True)
class Inputs:
    own: Checkpoint
    base: Checkpoint | None
    fingerprint: Fingerprint | None = None

    @property
    def checkpoints(self) -> tuple[Checkpoint, ...]:
        return (self.own, self.base) if self.base else (self.own,)


def open_inputs(source: str, base: str | None, access: Access, fingerprint: Fingerprint | None = None) -> Inputs:
    """Without a `fingerprint`, the one that was saved with the source is taken."""
    own = open_own(source, access)
    return with_base(own, base, access, fingerprint or fingerprint_in(own))


def open_own(source: str, access: Access) -> Checkpoint:
    return sound(find_checkpoint(open_source(source, access)))


def with_base(own: Checkpoint, base: str | None, access: Access, fingerprint: Fingerprint | None = None) -> Inputs:
    if own.adapter:
        read_settings(own.adapter)  # refuse what cannot be merged before looking for its base
    if base is not None:
        found = sound(find_checkpoint(open_source(base, access, bare_hub_id=True)))
    elif own.adapter:
        found = sound(_named_base(own, own.adapter, fingerprint.base if fingerprint else None, access))
    else:
        return Inputs(own, None, fingerprint)
    if own.adapter and not found.tensors:
        fix = "merge that one first with `firstping build`, and name the result with --base"
        raise refusal("adapter-without-base", "the base is itself an adapter", fix=fix, location=found.source.uri)
    if own.adapter and own.tensors and own.source.uri != found.source.uri:
        message = (
            f"there are full weights beside the adapter; they are not used, and it is merged into {found.source.uri}"
        )
        fix = "to deploy those weights instead, move the adapter's files out of the folder"
        own = own.noting(Finding("model-source-wrong", "warning", message, fix, own.source.uri))
    if own.adapter and own.source.uri in _merged_into(found):
        message = f"{found.source.uri} was itself built from an adapter of this name, which would now count twice"
        own = own.noting(Finding("model-source-wrong", "warning", message, "name the original base with --base"))
    return Inputs(own, found, fingerprint)


def _merged_into(base: Checkpoint) -> list[str]:
    if MANIFEST not in base.files:
        return []
    return [origin.uri for origin in read_manifest(base.files[MANIFEST]).sources if origin.role == "adapter"]


def _named_base(own: Checkpoint, adapter: Adapter, recorded: Base | None, access: Access) -> Checkpoint:
    location = own.source.locate("adapter_config.json")
    fix = "name the base with --base, as a Hub id, a folder or an s3:// URI"
    named, revision = adapter.config.get("base_model_name_or_path"), adapter.config.get("revision")
    if not named or not isinstance(named, str):
        raise refusal("adapter-without-base", "the adapter does not name its base", fix=fix, location=location)
    if recorded and recorded.name == named:
        revision = recorded.revision or revision  # the repository may have moved on since training
    with on_disk(location):
        is_here, beside = Path(named).exists(), _folder_beside(own.source, named)
    if beside:
        option = f"--base {shlex.quote(str(beside))}"
        fix = f"if the folder of that name beside the adapter is the base, pass {option}; otherwise {fix}"
    if not is_here:
        if cached := _HUB_CACHE_PATH.search(named):  # another machine's cache still says which commit it was
            named = f"{cached['org']}/{cached['name']}@{cached['commit']}"
        elif revision:
            named = f"{named}@{revision}"
    try:
        return find_checkpoint(open_source(named, access, bare_hub_id=True))
    except FirstpingError as error:
        why = error.findings[0]
        message = f"the adapter's base cannot be read: {why.message}"
        if why.cause == "hub-auth" and "/" in named and not beside:
            raise FirstpingError(Finding(why.cause, "error", message, f"{why.fix}; or {fix}", location)) from error
        raise refusal("adapter-without-base", message, fix=fix, location=location) from error


def _folder_beside(adapter: Source, named: str) -> Path | None:
    """Only ever suggested: a name does not prove that these are the weights that training saw."""
    name = PureWindowsPath(named).name  # which splits at both kinds of slash
    place = Path(adapter.archive.uri if adapter.archive else adapter.uri)
    if not place.exists():
        return None
    folder = place.resolve().parent / name
    return folder if name and folder.is_dir() and not folder.samefile(place) else None


def sound(checkpoint: Checkpoint) -> Checkpoint:
    """Fit to build from and without secrets, or refused."""
    source = checkpoint.source
    archives = [name for name in source.files if is_archive(name) and not source.archive]
    if archives and not checkpoint.weight_files and not checkpoint.adapter and not checkpoint.config:
        # A training job's output prefix holds model.tar.gz, and perhaps output.tar.gz and the job's own code.
        likeliest = min(archives, key=lambda name: (not name.endswith("model.tar.gz"), name))
        fix = f"name the archive itself, such as {shlex.quote(source.locate(likeliest))}"
        raise refusal("weights-missing", "there is no unpacked model here", fix=fix, location=source.uri)
    if errors(checkpoint.findings):
        raise FirstpingError(*checkpoint.findings)
    return replace(
        checkpoint,
        config=scrubbed(checkpoint.config),
        generation_config=scrubbed(checkpoint.generation_config),
        tokenizer_config=scrubbed(checkpoint.tokenizer_config),
        adapter=checkpoint.adapter and replace(checkpoint.adapter, config=scrubbed(checkpoint.adapter.config)),
    )
