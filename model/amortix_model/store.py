"""Versioned models on disk.

A version is one immutable folder, `name/version/`, with `card.json` and `weights.safetensors`. A section of the card
may add parts, each in a file `PART.safetensors`.
The card holds its own checksum and those of the other files.
The file `name/current` names the version that the bare name stands for.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from amortix.spec.cards import FORMAT_VERSION, Card
from amortix.spec.errors import BadModel, InvalidInput, NotFound
from amortix.storage.checksums import Damaged, checksum, seal_json, verify_json
from amortix.storage.files import drafting, locked, rename, write_atomically, write_through
from amortix_model import plugins
from amortix_model.drafts import tidy
from amortix_model.encoding.layout import Tokens
from amortix_model.owners import OPERATOR, check_owner, owner_of, set_owner

SHIPPED_FOLDER = Path(__file__).with_name("weights")
CARD = "card.json"
WEIGHTS = "weights.safetensors"
CURRENT = "current"
# Among weights, the arrays of a part have names that start with its own and a slash.
SEEN = "seen"
# The member of a stored card that has each other file's checksum.
FILES = "files"
LOCK_SECONDS = 60.0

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
    def __init__(self, folder: Path | None) -> None:
        self.folder = folder or default_folder()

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
        return msgspec.structs.replace(self._stored_card(name, version)[0], name=name, version=version)

    def weights(self, name: str, version: str) -> Weights:
        card, files = self._stored_card(name, version)
        stored = self._arrays(name, version, WEIGHTS, files)
        read = parts_with_weights(card)
        for part in read:
            stored |= as_part(part, self._arrays(name, version, f"{part}.safetensors", files))
        if not all(np.isfinite(array).all() for array in stored.values()):
            raise BadModel(f"the weights of {name}@{version} are not all finite")
        # A model is whole or refused, though its other parts are read only when they are needed.
        for file in sorted((files or {}).keys() - {WEIGHTS, *(f"{part}.safetensors" for part in read)}):
            if _NAME.fullmatch(file.removesuffix(".safetensors")):
                self._content(name, version, file, files)
        return {key: array.astype(np.float32) for key, array in stored.items()}

    def part(self, card: Card, part: str) -> dict[str, np.ndarray]:
        files = self._stored_card(card.name, card.version)[1]
        return self._arrays(card.name, card.version, f"{part}.safetensors", files)

    def publish(self, card: Card, weights: Mapping[str, np.ndarray], make_current: bool = True) -> Card:
        """Add the next version. Readers see all of it or none of it, and a training run gets one version only."""
        names = {check_name(key.partition("/")[0]) for key in weights if "/" in key}
        if lacking := {part for section in plugins.sections_of(card) for part in section.parts} - names:
            raise InvalidInput(f"{card.name} cannot be published without its {min(lacking)}")
        parts = {f"{part}.safetensors": part_of(weights, part) for part in sorted(names)}
        folder = self.folder / check_name(card.name)
        tidy(folder)
        with drafting(folder) as draft:
            draft.mkdir()
            draft.chmod(0o755)
            files = {}
            for file, arrays in ({WEIGHTS: network_weights(weights)} | parts).items():
                write_through(draft / file, content := safetensors.numpy.save(arrays))
                files[file] = checksum(content)
            while draft.exists():
                # One listing serves both, so a rival's copy of this run is either seen or takes our number.
                versions = self.versions(card.name)
                if earlier := self._of_same_run(card, versions):
                    card = earlier
                    make_current &= not self.has(card.name) or int(self.current(card.name)) < int(card.version)
                    break
                card = msgspec.structs.replace(card, version=str(1 + int(["0", *versions][-1])))
                write_through(draft / CARD, seal_json({FILES: files} | msgspec.json.decode(msgspec.json.encode(card))))
                try:
                    rename(draft, folder / card.version)
                except OSError:
                    if not (folder / card.version).exists():  # Else another publisher took this number.
                        raise
        if make_current:
            self.set_current(card.name, card.version)
        return card

    def alone_with(self, name: str) -> AbstractContextManager[object]:
        """While it is decided whose a name is, or which of its versions is current."""
        # Open to all, since the operator and the workers may be different users.
        return locked(self.folder / f".lock.{check_name(name)}", LOCK_SECONDS, 0o666)

    def _stored_card(self, name: str, version: str) -> tuple[Card, dict[str, str] | None]:
        """With the checksums of the version's other files, if it has any."""
        try:
            text = (self._version_folder(name, version) / CARD).read_bytes()
            stated = msgspec.json.decode(text, type=_Format)
            if (found := stated.format_version) > FORMAT_VERSION:
                raise BadModel(f"{name}/{version}/{CARD} has format {found}; upgrade Amortix to read it")
            verify_json(text, Card.__struct_fields__)
            return msgspec.json.decode(text, type=Card), stated.files
        except (OSError, ValueError, msgspec.MsgspecError) as error:
            raise _unreadable(name, version, CARD, error) from error

    def _arrays(self, name: str, version: str, file: str, files: Mapping[str, str] | None) -> dict[str, np.ndarray]:
        try:
            return safetensors.numpy.load(self._content(name, version, file, files))
        except (KeyError, ValueError, safetensors.SafetensorError) as error:
            raise _unreadable(name, version, file, error) from error

    def _content(self, name: str, version: str, file: str, files: Mapping[str, str] | None) -> bytes:
        try:
            content = (self._version_folder(name, version) / file).read_bytes()
            if files is not None and files.get(file) != checksum(content):
                raise Damaged("it is damaged: its checksum is not the one in its card")
        except (OSError, Damaged) as error:
            raise _unreadable(name, version, file, error) from error
        return content

    def _of_same_run(self, card: Card, versions: list[str]) -> Card | None:
        for version in reversed(versions) if card.training and card.training.run else ():
            with suppress(BadModel):
                other = self.card(card.name, version)
                if other.training and card.training and other.training.run == card.training.run:
                    self.weights(card.name, version)  # A damaged copy does not stand in for a whole one.
                    return other
        return None

    def _version_folder(self, name: str, version: str) -> Path:
        folder = self.folder / check_name(name) / version
        if not _VERSION.fullmatch(version) or not folder.is_dir():
            known = ", ".join(self.versions(name)) or "none"
            raise NotFound(f"{name} has no version {version[:80]!r}; its versions are {known}", "model")
        return folder


def parts_with_weights(card: Card) -> list[str]:
    """Those that are read whenever the model is loaded."""
    return [part for section in plugins.sections_of(card) if section.read_with_weights for part in section.parts]


def network_weights(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: array for name, array in weights.items() if "/" not in name}


def as_part(part: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{part}/{name}": np.ascontiguousarray(array) for name, array in arrays.items()}


def part_of(weights: Mapping[str, np.ndarray], part: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(f"{part}/"): array for name, array in weights.items() if name.startswith(f"{part}/")}


def check_publishable(store: Store, name: str) -> None:
    if Store(SHIPPED_FOLDER).has(check_name(name)) and store.folder.resolve() != SHIPPED_FOLDER.resolve():
        raise InvalidInput(f"{name} is a shipped model; choose another name, such as my-{name}", "name")


def check_permitted(store: Store, name: str, caller: str) -> None:
    """A name without versions is anyone's, even after an attempt to publish it that failed."""
    if store.versions(name):
        check_owner(store.folder / name, caller)


def release(
    store: Store, card: Card, weights: Mapping[str, np.ndarray], force: bool = False, caller: str = OPERATOR
) -> Card:
    """A model that is uncalibrated or clearly worse gets a version, but replaces a current one only by force.

    A name that is nobody's becomes the caller's, if the version becomes current.
    """
    name = card.name
    with store.alone_with(name):
        check_permitted(store, name, caller)
        current = force or not store.has(name) or _may_replace(store, card)
        if not store.versions(name) or (current and caller != OPERATOR and not owner_of(store.folder / name)):
            set_owner(store.folder / name, caller)
        return store.publish(card, weights, make_current=current)


def _may_replace(store: Store, card: Card) -> bool:
    if card.quality and not card.quality.calibrated:
        return False
    if compared := card.comparison:
        # It says nothing of a version that has become current since.
        return not compared.worse and compared.against == f"{card.name}@{store.current(card.name)}"
    return True


def restore(store: Store, reference: str, caller: str = OPERATOR) -> Card:
    """Make `name@version` current."""
    name, pinned, version = reference.partition("@")
    _check_own(store, name)
    if not pinned:
        raise InvalidInput(f"say which version, as in {name}@1; there are {', '.join(store.versions(name))}", "model")
    with store.alone_with(name):
        check_permitted(store, name, caller)
        store.weights(name, version)
        store.set_current(name, version)
    return store.card(name, version)


def hand_over(store: Store, names: list[str], owner: str) -> None:
    for name in names:
        _check_own(store, name)
    for name in names:
        with store.alone_with(name):
            set_owner(store.folder / name, owner)


def _check_own(store: Store, name: str) -> None:
    if not store.has(name):
        raise NotFound(f"there is no model {name[:80]!r} of your own; shipped ones have one version", "model")


class _Format(msgspec.Struct):
    format_version: int
    files: dict[str, str] | None = None


def _unreadable(name: str, version: str, file: str, error: Exception) -> BadModel:
    """Without the server's paths."""
    cause = error.strerror if isinstance(error, OSError) else error
    part = file.partition(".")[0]
    return BadModel(f"the {part} of {name}@{version} cannot be read from {name}/{version}/{file}: {cause}")
