"""Writes that a kill or a full disk cannot leave half done, and that leave nothing behind for good.

A file or folder is written as a draft and then renamed. Its writer holds a lock meanwhile, which the system takes back
when the process dies, so a draft whose lock is free is abandoned. The lock is a file of its own, since Windows
renames nothing that is open.
"""

from __future__ import annotations

import os
import re
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

DRAFT = ".partial"
LOCK = ".lock"
# For how long a rename waits for another program to close a file.
BUSY_SECONDS = 5.0
# A lock without a draft may be about to get one.
NEW_LOCK_SECONDS = 60.0
_TEMPORARY = re.compile(r"\.amortix-[0-9a-f]{16}\.(partial|lock)")

# Whole, or in pieces.
Content = bytes | Iterable[bytes | memoryview]


def save_file(path: str | Path, content: Content) -> None:
    """At a user's path, where a link is followed and a pipe or device is written to."""
    path = Path(path)
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
        return
    if path.exists():
        path.open("ab").close()  # A rename would replace even a file that is protected from writing.
    path.parent.resolve(strict=True)
    write_atomically(path.resolve(), content)


def write_atomically(path: Path, content: Content, tidy: bool = True) -> None:
    """With `tidy`, the folder's abandoned drafts are removed first."""
    if tidy:
        remove_abandoned(path.parent)
    with drafting(path.parent) as draft:
        write_through(draft, content, like=path)
        rename(draft, path)


def write_through(path: Path, content: Content, like: Path | None = None) -> None:
    """Down to the disk, with the permissions of `like` if that exists."""
    with path.open("wb") as file:
        if like:
            with suppress(OSError):
                shutil.copymode(like, path)
        file.writelines([content] if isinstance(content, bytes) else content)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """A free path in the folder, for a file or a folder. Whatever is still there at the end is removed."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".amortix-{secrets.token_hex(8)}{DRAFT}"
    try:
        with locked(draft.with_suffix(LOCK), BUSY_SECONDS):
            yield draft
    finally:
        remove(draft)
        remove(draft.with_suffix(LOCK))


def rename(source: Path, target: Path) -> None:
    """Windows refuses while anyone has either one open, as a reader or a virus scanner does for a moment."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            source.replace(target)
            break
        except PermissionError:
            if time.monotonic() > deadline or target.is_dir():
                raise
            time.sleep(0.02)
    with suppress(OSError):  # Windows cannot open a folder, and some file systems cannot sync one.
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def locked(path: Path, seconds: float, mode: int = 0o644) -> AbstractContextManager[object]:
    """Raises TimeoutError if another holds the lock for this long."""
    import filelock  # Slow to import, and only writing needs it.

    return filelock.FileLock(path, seconds, mode, thread_local=False)


def remove_abandoned(folder: Path) -> None:
    """The drafts of writers that were killed."""
    with suppress(OSError):
        for name in filter(_TEMPORARY.fullmatch, os.listdir(folder)):  # noqa: PTH208
            draft, lock = (folder / name).with_suffix(DRAFT), (folder / name).with_suffix(LOCK)
            with suppress(OSError):
                if draft.exists() or time.time() - lock.stat().st_mtime > NEW_LOCK_SECONDS:
                    with locked(lock, 0):
                        remove(draft)
                    remove(lock)


def shown(path: Path) -> str:
    """For a message. A draft's name would tell its reader nothing."""
    return "this" if _TEMPORARY.fullmatch(path.name) else path.name


def remove(path: Path) -> None:
    """As far as it can be done: Windows keeps what is open."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()
