"""Cases that hand input to an agent."""

import base64
import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from bench.clients import CURL, JSON, repeat
from bench.memory import resting_mb
from bench.report import TOWLINE, Row, never_above
from bench.rig import ENVIRONMENT, BenchError, output_of
from bench.run import Run, check_and_remove, random_file
from bench.towline import start_towline

AGENT = "cat"
PROMPT = "Say this back."
TURNS = 200


def turn(run: Run) -> Iterator[Row]:
    def through_towline() -> float:
        body = json.dumps({"prompt": PROMPT})
        answers = repeat([*towline.input(), *JSON, "--data", body], TURNS)
        if any(json.loads(answer)["result"].strip() != PROMPT for answer, _ in answers):
            raise BenchError("a turn's result is not what the agent printed")
        return median(seconds for _, seconds in answers) * 1000

    def agent_seconds() -> float:
        command, started = ["/bin/sh", "-c", AGENT], time.perf_counter()
        subprocess.check_output(command, input=PROMPT.encode(), env=ENVIRONMENT)
        return time.perf_counter() - started

    def alone() -> float:
        return median(agent_seconds() for _ in range(TURNS)) * 1000

    peer = "the agent alone"
    with start_towline(run.rig, "--agent", AGENT) as towline:
        samples = run.interleave({TOWLINE: through_towline, peer: alone})
    met = median(samples[TOWLINE]) - median(samples[peer]) <= 5
    work = "A turn with no attachments"
    yield Row(work, "ms", samples[TOWLINE], peer, samples[peer], "≤ 5 ms more", met)


def attachments(run: Run) -> Iterator[Row]:
    folder = run.rig.folder("attachments")
    files = [random_file(folder / f"{number}.bin", 10) for number in range(10)]
    encoded = [{"name": f.name, "data": base64.b64encode(f.read_bytes()).decode()} for f in files]
    body = folder / "body.json"
    body.write_text(json.dumps({"prompt": PROMPT, "files": encoded}))
    as_json = [*JSON, "--request", "POST", "--upload-file", str(body)]
    as_form = ["--form-string", f"prompt={PROMPT}", *(f"-Ffile=@{file}" for file in files)]
    forms = [("JSON", as_json, 64), ("multipart", as_form, 32)]
    for name, options, bound in forms:
        peaks, afters = zip(*(_weigh(run, options, files) for _ in range(run.rounds)), strict=True)
        work = f"Executor's peak memory taking ten 10 MB attachments as {name}"
        yield never_above(bound, work, "MB", list(peaks))
        yield never_above(16, "Executor's resident memory after that", "MB", list(afters))
    shutil.rmtree(folder)


CASES = [turn, attachments]


def _weigh(run: Run, options: list[str], files: list[Path]) -> tuple[float, float]:
    """Give one input to a new executor. Return its memory at the peak and at rest."""
    with start_towline(run.rig, "--agent", AGENT, home=run.disk_folder()) as towline:
        saved = json.loads(output_of(*CURL, *towline.input(), *options))["files"]
        for copy, original in zip(saved, files, strict=True):
            check_and_remove(Path(copy["path"]), original)
        return towline.executor.memory_mb("VmHWM"), resting_mb(towline)
