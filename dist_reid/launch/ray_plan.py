"""How many workers to ask a Ray cluster for, and with what."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dist_reid.errors import UserError

Resources = Mapping[str, float]

_MOST_CPUS = 16  # for one worker


@dataclass(frozen=True)
class Capacity:
    nodes: Sequence[Resources]
    """What each living node has."""
    free: Resources
    """What no other job holds, on all nodes together."""
    limit: Resources
    """The most that an autoscaler may provide. Empty without one."""

    def now(self, resource: str) -> int:
        return sum(int(node.get(resource, 0)) for node in self.nodes)

    def ever(self, resource: str) -> int:
        return max(self.now(resource), int(self.limit.get(resource, 0)))


@dataclass(frozen=True)
class Plan:
    workers: int
    on_gpu: bool
    cpus: int
    """For each worker."""

    def fits(self, capacity: Capacity) -> bool:
        return self.workers <= capacity.ever("GPU" if self.on_gpu else "CPU")

    def __str__(self) -> str:
        plural = "" if self.workers == 1 else "s"
        return f"{self.workers} {'GPU' if self.on_gpu else 'CPU'} worker{plural}"


def first_plan(capacity: Capacity, ranks: int | None, device: str) -> Plan:
    """A worker for each GPU, or one on a CPU, unless `ranks` says how many."""
    on_gpu = device == "cuda" or (device == "auto" and capacity.ever("GPU") > 0)
    if ranks is None:
        ranks = max(capacity.now("GPU"), 1) if on_gpu else 1
    resource = "GPU" if on_gpu else "CPU"
    if ranks > (most := capacity.ever(resource)):
        remedy = "lower --ranks" if most else "set device=cpu" if on_gpu else "give a node CPUs"
        raise UserError(
            f"The run needs {ranks} {resource}{'s' * (ranks > 1)}, one for each rank, and the Ray"
            f" cluster has at most {most}. Add nodes, or {remedy}."
        )
    return Plan(ranks, on_gpu, _cpus_each(capacity, ranks, on_gpu))


def next_plan(capacity: Capacity, first: Plan) -> Plan:
    """After a loss: as many of the first workers as still fit."""
    resource = "GPU" if first.on_gpu else "CPU"
    workers = min(first.workers, capacity.ever(resource))
    if workers == 0:
        raise UserError(
            f"The Ray cluster has lost its last {resource}. Add a node, and run the same command"
            " to continue from the last checkpoint."
        )
    return Plan(workers, first.on_gpu, _cpus_each(capacity, workers, first.on_gpu))


def _cpus_each(capacity: Capacity, workers: int, on_gpu: bool) -> int:
    """The most CPUs with which all the workers fit on the nodes now. A GPU needs none."""

    def room(node: Resources, cpus: int) -> int:
        by_cpus = int(node.get("CPU", 0)) // cpus
        return min(by_cpus, int(node.get("GPU", 0))) if on_gpu else by_cpus

    for cpus in range(min(int(capacity.free.get("CPU", 0)) // workers, _MOST_CPUS), 0, -1):
        if sum(room(node, cpus) for node in capacity.nodes) >= workers:
            return cpus
    return 0 if on_gpu else 1
