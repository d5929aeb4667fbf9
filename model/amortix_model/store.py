"""Versioned models on disk.

A version is one immutable folder, `name/version/`, with `card.json` and `weights.safetensors`, and
`policy.safetensors` if it has a policy for experiment design. A model of fields has further parts, each in a file
such as `tokenizer.safetensors`, which are read only when they are needed.
The file `name/current` names the version that the bare name stands for.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from amortix.cards import FORMAT_VERSION, Card
from amortix.errors import BadModel, InvalidInput, NotFound
from amortix_model.files import write_atomically
from amortix_model.layout import Tokens

SHIPPED_FOLDER = Path(__file__).with_name("weights")
CARD, WEIGHTS, CURRENT = "card.json", "weights.safetensors", "current"
# In memory, a policy's weights lie among the network's, under names that start with this.
POLICY, POLICY_PREFIX = "policy.safetensors", "policy."
# In what is published, the arrays of a part have names that start with its own and a slash.
PARTS = TOKENIZER, WORLD, STUDY = "tokenizer", "world", "study"

# A draft this old was left by a publisher that was killed.
STALE_SECONDS = 3600

_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_VERSION = re.compile(r"[1-9][0-9]{0,8}")

Weights = Mapping[str, Tokens]


def default_folder() -> Path:
    """Where a user's own models live unless they say otherwise."""
    if chosen := os.environ.get("AMORTIX_MODELS"):
        return Path(chosen)
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "amortix" / "models"


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InvalidInput(f"{name[:80]!r} is no model name; use up to 64 of a-z, 0-9, _ and -", "name")
    return name


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def names(self) -> list[str]:
        found = self.folder.iterdir() if self.folder.is_dir() else ()
        return sorted(path.name for path in found if self.has(path.name))

    def has(self, name: str) -> bool:
        return bool(_NAME.fullmatch(name)) and (self.folder / name / CURRENT).is_file()

    def versions(self, name: str) -> list[str]:
        folder = self.folder / check_name(name)
        found = folder.iterdir() if folder.is_dir() else ()
        return sorted((path.name for path in found if _VERSION.fullmatch(path.name)), key=int)

    def current(self, name: str) -> str:
        if not self.has(name):
            raise NotFound(f"there is no model {name[:80]!r}", "model")
        version = (self.folder / name / CURRENT).read_text(errors="replace").strip()
        if not _VERSION.fullmatch(version):
            raise BadModel(f"the file {name}/{CURRENT} does not hold a version number")
        return version

    def set_current(self, name: str, version: str) -> None:
        self.card(name, version)
        write_atomically(self.folder / name / CURRENT, f"{version}\n".encode())

    def card(self, name: str, version: str) -> Card:
        try:
            text = (self._version_folder(name, version) / CARD).read_bytes()
            if (found := msgspec.json.decode(text, type=_Format).format_version) > FORMAT_VERSION:
                raise BadModel(f"{name}@{version} has format {found}; upgrade Amortix to read it")
            card = msgspec.json.decode(text, type=Card)
        except (OSError, msgspec.MsgspecError) as error:
            raise BadModel(f"the card of {name}@{version} cannot be read: {_cause(error)}") from error
        return msgspec.structs.replace(card, name=name, version=version)

    def weights(self, name: str, version: str) -> Weights:
        try:
            folder = self._version_folder(name, version)
            stored = safetensors.numpy.load((folder / WEIGHTS).read_bytes())
            if (folder / POLICY).exists():
                stored = join_weights(stored, safetensors.numpy.load((folder / POLICY).read_bytes()))
        except (OSError, safetensors.SafetensorError) as error:
            raise BadModel(f"the weights of {name}@{version} cannot be read: {_cause(error)}") from error
        if not all(np.isfinite(array).all() for array in stored.values()):
            raise BadModel(f"the weights of {name}@{version} are not all finite")
        return {key: array.astype(np.float32) for key, array in stored.items()}

    def part(self, card: Card, part: str) -> dict[str, np.ndarray]:
        try:
            path = self._version_folder(card.name, card.version) / f"{part}.safetensors"
            return safetensors.numpy.load(path.read_bytes())
        except (OSError, safetensors.SafetensorError) as error:
            raise BadModel(f"the {part} of {card.reference} cannot be read: {_cause(error)}") from error

    def publish(self, card: Card, weights: Mapping[str, np.ndarray], make_current: bool = True) -> Card:
        """Add the next version. Readers see all of it or none of it, and a training run gets one version only."""
        parts = {part: arrays for part in PARTS if (arrays := _within(weights, f"{part}/"))}
        if card.field and TOKENIZER not in parts:
            raise InvalidInput(f"{card.name} is a model of fields, and cannot be published without its tokenizer")
        folder = self.folder / check_name(card.name)
        folder.mkdir(parents=True, exist_ok=True)
        for old in folder.glob(".draft-*"):
            with suppress(OSError):
                if time.time() - old.stat().st_mtime > STALE_SECONDS:
                    shutil.rmtree(old)
        draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=folder))
        try:
            draft.chmod(0o755)
            network, policy = split_weights({key: array for key, array in weights.items() if "/" not in key})
            write_atomically(draft / WEIGHTS, safetensors.numpy.save(network))
            for part, arrays in parts.items():
                write_atomically(draft / f"{part}.safetensors", safetensors.numpy.save(arrays))
            if policy:
                write_atomically(draft / POLICY, safetensors.numpy.save(policy))
            while draft.exists():
                # One listing serves both, so a rival's copy of this run is either seen or takes our number.
                versions = self.versions(card.name)
                if earlier := self._of_same_run(card, versions):
                    card = earlier
                    make_current &= not self.has(card.name) or int(self.current(card.name)) < int(card.version)
                    break
                card = msgspec.structs.replace(card, version=str(1 + int(["0", *versions][-1])))
                write_atomically(draft / CARD, msgspec.json.format(msgspec.json.encode(card), indent=1) + b"\n")
                try:
                    draft.rename(folder / card.version)
                except OSError:
                    if not (folder / card.version).exists():  # Else another publisher took this number.
                        raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        if make_current:
            self.set_current(card.name, card.version)
        return card

    def _of_same_run(self, card: Card, versions: list[str]) -> Card | None:
        for version in reversed(versions) if card.training and card.training.run else ():
            with suppress(BadModel):
                other = self.card(card.name, version)
                if other.training and card.training and other.training.run == card.training.run:
                    return other
        return None

    def _version_folder(self, name: str, version: str) -> Path:
        folder = self.folder / check_name(name) / version
        if not _VERSION.fullmatch(version) or not folder.is_dir():
            known = ", ".join(self.versions(name)) or "none"
            raise NotFound(f"{name} has no version {version[:80]!r}; its versions are {known}", "model")
        return folder


def split_weights(weights: Weights) -> tuple[dict[str, Tokens], dict[str, Tokens]]:
    """The network's, and the policy's."""
    network = {name: array for name, array in weights.items() if not name.startswith(POLICY_PREFIX)}
    return network, {name.removeprefix(POLICY_PREFIX): weights[name] for name in weights if name not in network}


def join_weights(network: Weights, policy: Weights) -> dict[str, Tokens]:
    return dict(network) | {POLICY_PREFIX + name: array for name, array in policy.items()}


def as_part(part: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{part}/{name}": np.ascontiguousarray(array) for name, array in arrays.items()}


def _within(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def check_publishable(store: Store, name: str) -> None:
    if Store(SHIPPED_FOLDER).has(check_name(name)) and store.folder.resolve() != SHIPPED_FOLDER.resolve():
        raise InvalidInput(f"{name} is a shipped model; choose another name, such as my-{name}", "name")


def release(store: Store, card: Card, weights: Mapping[str, np.ndarray], force: bool = False) -> Card:
    """A model that failed its calibration check gets a version, but replaces a current one only by force."""
    failed = card.quality is not None and not card.quality.calibrated
    return store.publish(card, weights, make_current=force or not failed or not store.has(card.name))


def restore(store: Store, reference: str) -> Card:
    """Make `name@version` current."""
    name, pinned, version = reference.partition("@")
    if not store.has(name):
        raise NotFound(f"there is no model {name[:80]!r} of your own; shipped ones have one version", "model")
    if not pinned:
        raise InvalidInput(f"say which version, as in {name}@1; there are {', '.join(store.versions(name))}", "model")
    store.weights(name, version)
    store.set_current(name, version)
    return store.card(name, version)


class _Format(msgspec.Struct):
    format_version: int


def _cause(error: Exception) -> str:
    """Without the server's paths."""
    return str(error.strerror) if isinstance(error, OSError) else str(error)
