"""The command: `python3 -m bench [CASE ...] [OPTION ...]`."""

import argparse
import json
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from bench import (
    against,
    agent,
    chart,
    churn,
    cluster,
    commands,
    copies,
    distance,
    files,
    fleet,
    gateway,
    launch,
    listings,
    memory,
    pressure,
    report,
    search,
    startup,
)
from bench.rig import BenchError, Rig, require_programs
from bench.run import Run

CASES = {
    case.__name__.replace("_", "-"): case
    for group in (
        files,
        gateway,
        distance,
        memory,
        listings,
        search,
        agent,
        commands,
        copies,
        startup,
        churn,
        fleet,
        cluster,
        pressure,
        launch,
    )
    for case in group.CASES
}
NEED_STATIC_EXECUTOR = ("launch-podman", "launch-docker")
ROUNDS = 5
# Slow cases have fewer by default, and fewest if their figures are steady.
FEWER_ROUNDS = {
    **dict.fromkeys(("distant", "distant-channels", "keystroke", "cp-source"), 3),
    **dict.fromkeys(("million", "reconnect", "failover"), 3),
    **dict.fromkeys(("stalled-reader", "cp-round-trips", "idle-writes"), 1),
    **dict.fromkeys(("loads", "stalls", "forms", "container"), 1),
}
REPOSITORY = Path(__file__).resolve().parent.parent


def main() -> None:
    args = parse_arguments()
    require_programs()
    bin_dir = (args.bin_dir or build()).resolve()
    rounds, rows = args.rounds or ROUNDS, []
    with ExitStack() as stack:

        def start_run(binaries: Path) -> Run:
            rig = stack.enter_context(Rig(binaries, tools_dir=bin_dir))
            return Run(rig, rounds, args.disk.resolve(), args.static_executor)

        run = start_run(bin_dir)
        other = start_run(args.against.resolve()) if args.against else None
        print(report.heading(rounds), flush=True)
        for name in args.cases:
            case = CASES[name]
            run.rounds = args.rounds or FEWER_ROUNDS.get(name, ROUNDS)
            for row in against.compare(name, case, run, other) if other else case(run):
                print(report.line(row), flush=True)
                if name in chart.CASES:
                    rows.append(row)
    if args.chart:
        args.chart.write_text(chart.svg(rows), encoding="utf-8")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python3 -m bench",
        description="Measure Towline beside its peers and print a Markdown table.",
    )
    names = ", ".join(CASES)
    parser.add_argument(
        "cases",
        nargs="*",
        metavar="CASE",
        help=f"{names} (default: all, but the launch cases only with --static-executor)",
    )
    parser.add_argument(
        "--rounds", type=int, metavar="N", help=f"default: {ROUNDS}, or fewer for slow cases"
    )
    parser.add_argument(
        "--bin-dir", type=Path, metavar="D", help="use these binaries instead of building"
    )
    parser.add_argument(
        "--disk",
        type=Path,
        default=Path("/var/tmp"),
        metavar="D",
        help="a folder on a real disk (default: /var/tmp)",
    )
    parser.add_argument(
        "--static-executor",
        type=lambda name: Path(name).resolve(),
        metavar="FILE",
        help="the build that the launch cases run, and that the memory case weighs too",
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios, as SVG")
    output.add_argument(
        "--against",
        type=Path,
        metavar="D",
        help="show each figure, and each case's CPU time, beside that of the binaries in D",
    )
    args = parser.parse_args()
    if args.static_executor and not args.static_executor.is_file():
        parser.error(f"--static-executor names {args.static_executor}, which is not a file")
    if args.chart and (args.chart.is_dir() or not args.chart.parent.is_dir()):
        parser.error(f"--chart names {args.chart}, where no file can be made")
    if args.chart and args.cases and set(args.cases).isdisjoint(chart.CASES):
        parser.error(f"--chart draws only these cases: {', '.join(chart.CASES)}")
    if args.against and not args.against.is_dir():
        parser.error(f"--against names {args.against}, which is not a folder")
    if not args.disk.is_dir():
        parser.error(f"--disk names {args.disk}, which is not a folder")
    if args.rounds is not None and args.rounds < 1:
        parser.error("--rounds must be at least 1")
    for name in args.cases:
        if name not in CASES:
            parser.error(f"no case is named {name}: choose from {names}")
        if name in NEED_STATIC_EXECUTOR and not args.static_executor:
            parser.error(f"{name} needs --static-executor")
    if not args.cases:
        left_out = () if args.static_executor else NEED_STATIC_EXECUTOR
        args.cases = [name for name in CASES if name not in left_out]
    return args


def build() -> Path:
    """Build the binaries as the packages do, and return their folder."""
    if not shutil.which("cargo"):
        raise BenchError("cargo is missing: install Rust, or name built binaries with --bin-dir")
    if subprocess.call(["cargo", "build", "--profile=dist"], cwd=REPOSITORY):
        raise BenchError("`cargo build --profile=dist` failed")
    metadata = subprocess.check_output(
        ["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=REPOSITORY
    )
    return Path(json.loads(metadata)["target_directory"], "dist")


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
