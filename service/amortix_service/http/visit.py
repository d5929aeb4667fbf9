"""What is known of one request while it is served, and the memory that all of them share."""

from __future__ import annotations

from dataclasses import dataclass

from amortix.errors import Overloaded

VISIT = "amortix.visit"  # its key in the ASGI scope
# Bodies up to this size are not counted, so that large ones never crowd them out. The queue bounds their number.
SMALL_BYTES = 2**14


@dataclass(slots=True)
class Room:
    max_bytes: int
    bytes: int = 0
    requests: int = 0


@dataclass(slots=True)
class Visit:
    id: str
    headers: dict[bytes, bytes]
    room: Room
    held: int = 0
    operation: str = "other"
    status: int = 500
    owner: str = ""
    model: str = ""
    error: str = ""

    def hold(self, size: int, share: float = 1.0) -> None:
        """Count memory until the request ends, if it fits in this share of the room, or has the room to itself."""
        room = self.room
        if size > 0 and room.bytes + size > share * room.max_bytes and room.bytes > self.held:
            raise Overloaded("the server is busy with other large requests; try again shortly")
        room.bytes += size
        self.held += size
