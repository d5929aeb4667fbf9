"""The checksum that every stored file carries: the SHA-256 of the whole file, with the checksum's own digits as zeros.

It is the first member of a JSON file, or of a safetensors file's metadata. A file without one is taken for an older
one only if it has no other member than such files had, so damage to the checksum's name cannot switch the check off.
"""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

KEY = "amortix_checksum"
METADATA = "__metadata__"
MOST_HEADER_BYTES = 2**20
_BLANK = "0" * 64
_BLOCK_BYTES = 2**20

Piece = bytes | memoryview


class Damaged(ValueError):
    """A file is not as it was written."""


def checksum(*pieces: Piece, rest: BinaryIO | None = None) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    while rest and (piece := rest.read(_BLOCK_BYTES)):
        digest.update(piece)
    return digest.hexdigest()


def seal_tensors(content: bytes) -> bytes:
    """A safetensors file, with its checksum. The library would order the metadata anew each time."""
    start, header = read_header(io.BytesIO(content), len(content))
    return b"".join(sealed_pieces(header, lambda: [memoryview(content)[start:]]))


def sealed_pieces(header: Mapping[str, Any], body: Callable[[], Iterable[Piece]]) -> Iterator[Piece]:
    """The same for a file that need not fit in memory. Its `body` is gone through twice."""
    members = {METADATA: None, **header} | {METADATA: {KEY: _BLANK} | header.get(METADATA, {})}
    text = json.dumps(members, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    yield _filled(len(text).to_bytes(8, "little") + text, body())
    yield from body()


def verify_tensors(source: Path | bytes, names: Collection[str], most: int = MOST_HEADER_BYTES) -> dict[str, str]:
    """The metadata of a safetensors file that is whole. `names` are those that it may have without a checksum."""
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        start, header = read_header(file, most)
        metadata: dict[str, str] = header.get(METADATA, {})
        file.seek(0)
        _verify(metadata, names, file.read(start), file)
    return metadata


def read_header(file: BinaryIO, most: int = MOST_HEADER_BYTES) -> tuple[int, dict[str, Any]]:
    """Where a safetensors file's arrays start, and what describes them."""
    if (size := int.from_bytes(file.read(8), "little")) > most:
        raise Damaged(f"its header is missing, or longer than {most} bytes")
    return 8 + size, _members(file.read(size))


def seal_json(members: Mapping[str, Any]) -> bytes:
    return _filled(json.dumps({KEY: _BLANK, **members}, indent=1, ensure_ascii=False).encode() + b"\n")


def verify_json(content: bytes, names: Collection[str]) -> dict[str, Any]:
    """The members of a JSON file that is whole. `names` are those that it may have without a checksum."""
    members = _members(content)
    # Git changes line ends on Windows.
    _verify(members, names, content.replace(b"\r\n", b"\n"))
    return members


def _filled(head: bytes, body: Iterable[Piece] = ()) -> bytes:
    digest = hashlib.sha256(head)
    for piece in body:
        digest.update(piece)
    return head.replace(_BLANK.encode(), digest.hexdigest().encode(), 1)


def _verify(members: object, names: Collection[str], head: bytes, rest: BinaryIO | None = None) -> None:
    if not isinstance(members, dict):
        raise Damaged("its metadata are missing")
    if KEY in members:
        stated = str(members[KEY]).encode(errors="replace")
        if len(stated) != 64 or checksum(head.replace(stated, _BLANK.encode(), 1), rest=rest).encode() != stated:
            raise Damaged("it is damaged: its checksum does not match")
    elif unknown := members.keys() - set(names):
        raise Damaged(f"it is damaged, or another kind of file: it has {min(unknown)[:40]!r} and no checksum")


def _members(text: bytes) -> dict[str, Any]:
    try:
        members = json.loads(text.decode())
    except (ValueError, RecursionError):
        members = None
    if not isinstance(members, dict):
        raise Damaged("it is damaged, or another kind of file: its JSON cannot be read")
    return members
