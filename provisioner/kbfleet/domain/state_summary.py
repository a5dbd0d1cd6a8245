"""What a change must know of the workspaces whose records it does not read."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field

_DIGESTS = 1 << 48  # every reader of JSON keeps such a number whole


def digest_of_names(workspace: str, agents: Iterable[str]) -> int:
    """Digest the names of a workspace and its agents. The digests of several workspaces are added up."""
    return int(hashlib.sha256(" ".join([workspace, *sorted(agents)]).encode()).hexdigest(), 16) % _DIGESTS


@dataclass(frozen=True)
class Summary:
    """Some workspaces, in few bytes."""

    names: int = 0
    addresses: dict[str, str] = field(default_factory=dict)  # for each /24, a bit for each, in hex
    unsettled: tuple[str, ...] = ()  # those that were granted something which is still to be made

    @staticmethod
    def of(digests: Iterable[int], addresses: Iterable[str], unsettled: Iterable[str]) -> "Summary":
        bits: dict[str, int] = {}
        for block, _, last in (address.rpartition(".") for address in addresses):
            bits[block] = bits.get(block, 0) | 1 << int(last)
        return _summary(sum(digests), bits, unsettled)

    def holds(self, address: str) -> bool:
        block, _, last = address.rpartition(".")
        return bool(self._bits(block) >> int(last) & 1)

    def has_names(self, digest: int) -> bool:
        return self.names == digest % _DIGESTS

    def __add__(self, other: "Summary") -> "Summary":
        bits = {block: self._bits(block) | other._bits(block) for block in self.addresses | other.addresses}
        return _summary(self.names + other.names, bits, {*self.unsettled, *other.unsettled})

    def __sub__(self, other: "Summary") -> "Summary":
        bits = {block: self._bits(block) & ~other._bits(block) for block in self.addresses}
        return _summary(self.names - other.names, bits, set(self.unsettled) - set(other.unsettled))

    def _bits(self, block: str) -> int:
        return int(self.addresses.get(block, "0"), 16)


def _summary(names: int, bits: dict[str, int], unsettled: Iterable[str]) -> Summary:
    blocks = {block: f"{mask:x}" for block, mask in sorted(bits.items()) if mask}
    return Summary(names % _DIGESTS, blocks, tuple(sorted(unsettled)))
