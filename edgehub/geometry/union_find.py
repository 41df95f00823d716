"""Union-find on an array of parent indices, for compiled code."""

import numpy as np

from edgehub._utils.jit import inlined


@inlined
def find_root(parents: np.ndarray, member: int) -> int:
    """Return the representative of the set that contains `member`, with path halving."""
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member
