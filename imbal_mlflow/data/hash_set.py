"""A set of 64-bit hashes that is stored in four bytes for each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .hashing import Hashes

HASH_BITS = 64
# Bits retained beyond the bit length of the set's size. Another hash then matches with probability 1 in 16 million,
# and the deltas between the sorted hashes fit in uint32.
SPARE_BITS = 24


@dataclass(frozen=True, eq=False)
class HashSet:
    deltas: NDArray[np.uint32]
    dropped_bits: int

    @classmethod
    def from_sorted(cls, hashes: Hashes) -> Self:
        dropped_bits = HASH_BITS - SPARE_BITS - len(hashes).bit_length()
        return cls(np.diff(hashes >> np.uint64(dropped_bits), prepend=np.uint64(0)).astype(np.uint32), dropped_bits)

    def contains(self, hashes: Hashes) -> NDArray[np.bool_]:
        if not len(self.deltas):
            return np.zeros(len(hashes), bool)
        truncated = hashes >> np.uint64(self.dropped_bits)
        return self._members.take(self._members.searchsorted(truncated), mode="clip") == truncated

    @cached_property
    def _members(self) -> Hashes:
        return self.deltas.cumsum(dtype=np.uint64)
