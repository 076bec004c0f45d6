"""How soon a launched sandbox answers its first command, beside the engine's own time."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

from bench.clients import JsonClient
from bench.engine import IMAGE, LIMITS, NETWORK, Engine, start_engine
from bench.frontend import Frontend, start_frontend
from bench.report import TOWLINE, Row, ratio_at_most
from bench.rig import DEADLINE_SECONDS, BenchError, free_port
from bench.run import Run

COMMAND, OUTPUT = ["echo", "ready"], "ready\n"
COLD = {"runtime_spec": {"rootfs": {"imageurl": IMAGE}, **LIMITS}}
TEMPLATES = f'[pool]\nimage = "{IMAGE}"\nwarm = 1\n' + "".join(
    f"{name} = {amount}\n" for name, amount in LIMITS.items()
)
# An engine goes on cleaning up after it has answered a stop or a removal.
REST_SECONDS = 0.5


def launch_podman(run: Run) -> Iterator[Row]:
    yield from _compare(run, "Podman")


def launch_docker(run: Run) -> Iterator[Row]:
    yield from _compare(run, "Docker")


CASES = [launch_podman, launch_docker]


def _compare(run: Run, name: str) -> Iterator[Row]:
    with start_engine(run.rig, name, run.disk_folder()) as engine, _launcher(run, engine) as ours:
        sides: dict[str, Callable[[], float]] = {
            "cold": ours.cold,
            "own cold": lambda: _own_cold(engine),
            "warm": ours.warm,
            "wake": ours.wake,
            "own wake": lambda: _own_wake(engine),
        }
        # The first use of an engine reads its programs and the image from the disk.
        for measure in sides.values():
            measure()
        samples = run.interleave(sides)
    rows = [
        (1.5, "A cold start", "cold", "its own create, start and exec", "own cold"),
        (1 / 5, "A warm template", "warm", "a cold start", "cold"),
        (1.5, "A wake", "wake", "its own start and exec", "own wake"),
    ]
    for bound, work, side, peer, peer_side in rows:
        pair = {TOWLINE: samples[side], peer: samples[peer_side]}
        yield ratio_at_most(bound, f"{work} on {name}", "ms", pair, peer)


class _Launcher:
    """Each measurement ends with its container gone and the pool full, so the next is alone."""

    def __init__(self, frontend: Frontend, api: JsonClient, engine: Engine) -> None:
        self._frontend = frontend
        self._api = api
        self._engine = engine

    def cold(self) -> float:
        return self._from_create(COLD)

    def warm(self) -> float:
        return self._from_create({"template": "pool"})

    def wake(self) -> float:
        instance = self._create({**COLD, "idle_stop": 1})
        self._exec(instance)
        self._frontend.process.wait_until(
            "stop an idle sandbox",
            lambda: self._api.call("GET", instance)["instance"]["status"] == "stopped",
        )
        started = _after_rest()
        output = self._exec(instance)
        took = _checked_ms(started, output)
        self._delete(instance)
        return took

    def settle(self) -> None:
        def only_the_pool_is_left() -> bool:
            [pool] = self._api.call("GET", "/api/templates")["templates"]
            return pool["ready"] == 1 and len(self._engine.containers()) == 1

        self._frontend.process.wait_until("fill its pool and tidy up", only_the_pool_is_left)

    def _from_create(self, body: Mapping[str, object]) -> float:
        started = _after_rest()
        instance = self._create(body)
        took = _checked_ms(started, self._exec(instance))
        self._delete(instance)
        return took

    def _create(self, body: Mapping[str, object]) -> str:
        answer = self._api.call("POST", "/api/agent", body)
        if ignored := answer.get("ignored"):
            raise BenchError(f"the frontend ignored {', '.join(ignored)}")
        return f"/api/agent/{answer['instance_id']}"

    def _exec(self, instance: str) -> str:
        return str(self._api.call("POST", f"{instance}/exec", {"command": COMMAND})["stdout"])

    def _delete(self, instance: str) -> None:
        self._api.call("DELETE", instance)
        self.settle()


@contextmanager
def _launcher(run: Run, engine: Engine) -> Iterator[_Launcher]:
    port, state = free_port(), run.disk_folder()
    templates = run.rig.folder("templates") / "templates.toml"
    templates.write_text(TEMPLATES, encoding="utf-8")
    options = [
        f"--launcher={engine.url}",
        f"--launcher-executor={run.static_executor}",
        f"--launcher-network={NETWORK}",
        f"--launcher-templates={templates}",
    ]
    with start_frontend(run.rig, state, port, port, more_options=options) as frontend:
        connection = HTTPConnection(
            urlsplit(frontend.instances_url).netloc, timeout=DEADLINE_SECONDS
        )
        header, _, token = frontend.auth[1].partition(": ")
        with closing(JsonClient(connection, headers={header: token})) as api:
            launcher = _Launcher(frontend, api, engine)
            launcher.settle()
            yield launcher


def _own_cold(engine: Engine) -> float:
    started = _after_rest()
    return _start_and_exec(engine, engine.create(), started)


def _own_wake(engine: Engine) -> float:
    container = engine.create()
    engine.start(container)
    with engine.exec(container, COMMAND):
        pass
    engine.stop(container)
    return _start_and_exec(engine, container, _after_rest())


def _start_and_exec(engine: Engine, container: str, started: float) -> float:
    engine.start(container)
    with engine.exec(container, COMMAND) as output:
        took = _checked_ms(started, output)
    engine.stop(container)
    engine.remove(container)
    return took


def _after_rest() -> float:
    time.sleep(REST_SECONDS)
    return time.perf_counter()


def _checked_ms(started: float, output: str) -> float:
    took = (time.perf_counter() - started) * 1000
    if output != OUTPUT:
        raise BenchError(f"the command printed {output!r}, not {OUTPUT!r}")
    return took
