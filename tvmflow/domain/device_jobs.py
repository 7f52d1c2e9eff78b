"""Jobs whose libraries run on a device that TVM's RPC tracker lends."""

from dataclasses import dataclass
from typing import Any, Literal

from tvmflow.domain.jobs import Job

REQUEST_SECONDS = 30
"""How long one attempt waits for the tracker, and then in its queue."""


@dataclass(frozen=True)
class DeviceAddress:
    host: str
    port: int
    key: str
    wait: float
    """Seconds that a run goes without any device before it stops."""

    @property
    def tracker(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Served:
    result: object
    devices: int
    """How many the tracker has under the key."""
    may_be_more: bool = False
    """Whether some are behind a proxy, where those in use can't be counted."""


@dataclass(frozen=True)
class Unserved:
    reason: Literal["absent", "busy", "lost", "expired", "unlike"]
    """There was no device, or no free one; or it went away, ran out of time, or is of another model."""
    message: str


@dataclass(frozen=True, kw_only=True)
class OnDevice(Job[Served | Unserved]):
    """Borrow a device for one job. The worker only talks to it, so this machine may build meanwhile."""

    job: Job[Any]
    address: DeviceAddress
