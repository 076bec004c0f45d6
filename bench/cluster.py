"""Cases with three frontends on PostgreSQL, whose executors dial HAProxy."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from bench.clients import transfer
from bench.files import download_speed
from bench.fleet import allow_descriptors, swarm
from bench.frontend import Frontend, start_frontend
from bench.postgres import Postgres, start_postgres
from bench.report import TOWLINE, Row, never_above, ratio_at_least, ratio_at_most
from bench.rig import BenchError, Rig, accepts, free_port, locate
from bench.run import Run
from bench.towline import Towline, attach_executor

TUNNELS = 1000
IDLE_SECONDS = 10


@dataclass(frozen=True)
class Cluster:
    postgres: Postgres
    # By tunnel port.
    nodes: dict[int, Frontend]

    def holder_and_other(self) -> tuple[Frontend, Frontend]:
        """The node that holds the only tunnel, and one that does not."""
        address = self.postgres.value("SELECT address FROM nodes JOIN tunnels ON node = id")
        others = dict(self.nodes)
        return others.pop(int(address.rpartition(":")[2])), others.popitem()[1]

    def any_node(self) -> Frontend:
        return next(iter(self.nodes.values()))


def failover(run: Run) -> Iterator[Row]:
    seconds = []
    for _ in range(run.rounds):
        with _cluster(run.rig) as cluster, attach_executor(run.rig, cluster.any_node()) as towline:
            holder, other = cluster.holder_and_other()
            request = _entering_at(other, towline).download(run.small_file)
            transfer(request)
            started = time.perf_counter()
            holder.process.child.kill()
            holder.process.child.wait()
            transfer(request)
            seconds.append(time.perf_counter() - started)
    yield never_above(3, "Until a killed node's instance answers through another", "s", seconds)


def hop(run: Run) -> Iterator[Row]:
    direct = "at the tunnel's own node"
    with _cluster(run.rig) as cluster, attach_executor(run.rig, cluster.any_node()) as towline:
        others = {node.process for node in cluster.nodes.values()} - {towline.frontend}
        towline = replace(towline, other_nodes=tuple(others))
        nodes = zip((direct, TOWLINE), cluster.holder_and_other(), strict=True)
        samples = run.interleave(
            {
                name: partial(download_speed, run, _entering_at(node, towline))
                for name, node in nodes
            }
        )
    yield ratio_at_least(0.5, "Download 512 MB through another node", "MB/s", samples, direct)


def idle_writes(run: Run) -> Iterator[Row]:
    def rounds(cluster: Cluster) -> list[float]:
        return [_writes_at_idle(cluster.postgres) for _ in range(run.rounds)]

    allow_descriptors()
    one, none = "one node and no tunnel", "three nodes and no tunnel"
    with _cluster(run.rig, size=1) as cluster:
        samples = {one: rounds(cluster)}
    with _cluster(run.rig) as cluster:
        samples[none] = rounds(cluster)
        node = cluster.any_node()
        with swarm(run.rig, node.create(TUNNELS)):
            seen = partial(cluster.postgres.value, "SELECT COUNT(last_seen) FROM instances")
            node.process.wait_until(f"see {TUNNELS} tunnels", lambda: int(seen()) == TUNNELS)
            samples[TOWLINE] = rounds(cluster)
    work, unit = "Database writes at idle, three nodes and 1,000 tunnels", "transactions/s"
    yield ratio_at_most(1.25, work, unit, samples, none)
    yield Row(work, unit, samples[TOWLINE], one, samples[one])


CASES = [failover, hop, idle_writes]


@contextmanager
def _cluster(rig: Rig, size: int = 3) -> Iterator[Cluster]:
    if not locate("haproxy"):
        raise BenchError("cannot find haproxy. On Debian: apt install haproxy")
    with ExitStack() as stack:
        postgres, front, nodes = stack.enter_context(start_postgres(rig)), free_port(), {}
        for _ in range(size):
            port = free_port()
            node = start_frontend(rig, rig.folder("state"), port, front, postgres.url)
            nodes[port] = stack.enter_context(node)
        lines = ["listen tunnels", f"bind 127.0.0.1:{front}", "option redispatch 1"]
        lines += ["timeout connect 1s", "timeout client 1h", "timeout server 1h"]
        lines += [f"server {port} 127.0.0.1:{port}" for port in nodes]
        file = rig.folder("haproxy") / "haproxy.cfg"
        file.write_text("\n".join(lines) + "\n")
        haproxy = stack.enter_context(rig.start("haproxy", "-db", "-n", "2000", "-f", file))
        haproxy.wait_until("listen", partial(accepts, front))
        yield Cluster(postgres, nodes)


def _entering_at(node: Frontend, towline: Towline) -> Towline:
    return replace(towline, instances_url=node.instances_url)


def _writes_at_idle(postgres: Postgres) -> float:
    """Only a transaction that writes takes an ID."""
    next_id = partial(postgres.value, "SELECT pg_snapshot_xmax(pg_current_snapshot())")
    first, started = int(next_id()), time.perf_counter()
    time.sleep(IDLE_SECONDS)
    return (int(next_id()) - first) / (time.perf_counter() - started)
