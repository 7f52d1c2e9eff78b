"""The target's vector registers and cache, from which layouts and tiles are derived."""

from dataclasses import dataclass

from tvmflow.compiler.target.caches import cached_bytes
from tvmflow.domain.environment import Environment
from tvmflow.domain.instructions import lanes_of


@dataclass(frozen=True)
class VectorUnit:
    lanes: int
    """How many float32 values a register holds."""
    registers: int
    cached_bytes: int
    """Weights up to this size stay in a core's own cache."""

    @classmethod
    def of(cls, environment: Environment) -> "VectorUnit":
        lanes = lanes_of(environment.cpu_features)
        has_few = lanes < 16 and environment.architecture == "x86_64"
        return cls(lanes, 16 if has_few else 32, cached_bytes(environment))

    def lanes_for(self, extent: int) -> int:
        """Return the narrowest vector, a power of two, that an axis of this extent fills best."""
        return min(self.lanes, 1 << (extent - 1).bit_length())

    def padded(self, extent: int) -> int:
        """Round up to whole vectors. Many that no tile's width divides get one more."""
        lanes = self.lanes_for(extent)
        vectors = -(-extent // lanes)
        is_awkward = vectors > 10 and all(vectors % width for width in (2, 3, 5))
        return (vectors + is_awkward) * lanes
