"""What to tell an operator about a Ceph pool that holds vaults."""

from kbfleet.domain.observed import PoolHealth
from kbfleet.errors import Problem
from kbfleet.util.text import printable


def pool_problem(node: str, backing: str, pool: PoolHealth) -> Problem:
    return Problem(f"Node {node} cannot use {backing}. {printable(pool.problem)}", pool.hint)


def pool_notices(backing: str, pool: PoolHealth) -> list[str]:
    if not pool.size:
        return []
    if pool.min_size < 2:
        risk = "one failed disk can lose notes that were acknowledged"
    elif pool.size <= pool.min_size:
        risk = "its vaults stall while any one of its nodes is down"
    else:
        return []
    return [
        f"The pool of {backing} has size {pool.size} and min_size {pool.min_size}, so {risk}. "
        "Run `pveceph pool set POOL --size 3 --min_size 2`."
    ]
