"""Training steps at the models' real width, by dit-train and by diffusers + PEFT, on the same threads."""

import argparse
import json
import math
import os
import re
import resource
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.bench.cases import CASES, MOST_PLAN_ERROR, Case

GIB = 1 << 30


def wait_for(process: subprocess.Popen) -> resource.struct_rusage:
    """The kernel measures every contestant's peak resident size and processor time in the same way."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"status {process.returncode} from {' '.join(process.args)}")
    return usage


@dataclass
class Contestant:
    name: str
    command: list[str]
    best: dict = field(default_factory=dict)  # the report of its fastest round
    peak_bytes: int = 0
    planned_seconds: float = math.inf  # the least that --plan predicted, since it too measures the machine

    @property
    def seconds(self) -> float:
        return self.best["seconds_per_step"]

    def run(self, flags: list[str]) -> None:
        with subprocess.Popen(self.command + flags, stdout=subprocess.PIPE, text=True) as process:
            output = process.stdout.read()
            usage = wait_for(process)
        report = json.loads(output.splitlines()[-1])
        print(f"  {self.name}: {report['seconds_per_step']:.2f} s a step", file=sys.stderr)
        if not self.best or report["seconds_per_step"] < self.seconds:
            self.best = report
        self.peak_bytes = max(self.peak_bytes, usage.ru_maxrss * 1024)

    def plan(self, flags: list[str]) -> None:
        command = ["--plan" if word == "--benchmark" else word for word in self.command + flags]
        report = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
        self.planned_seconds = min(self.planned_seconds, report["seconds_per_step"])

    @property
    def plan_error(self) -> float:
        return self.planned_seconds / self.seconds - 1


def measure_products(build: Path, threads: int) -> tuple[str, float]:
    """The CPU's description, and the best GFLOP/s of a large product, by our kernels or by oneDNN."""
    outputs = [
        subprocess.check_output(
            [build / "tests/bench-ops", str(threads), "linear-forward"],
            text=True,
            env=os.environ | level,
        )
        for level in ({}, {"DIT_CPU": "onednn"})
    ]
    rates = re.findall(r"([\d.]+) GFLOP/s", "".join(outputs))
    return outputs[0].splitlines()[0], max(map(float, rates))


def print_results(ours: list[Contestant], peers: list[Contestant], peak_gflops: float) -> None:
    print(f"{'':44}{'s/step':>8}{'peak GiB':>10}")
    for c in ours + peers:
        name = f"{c.name}, {c.best['precision']}" if c in peers else c.name
        print(f"{name:44}{c.seconds:8.2f}{c.peak_bytes / GIB:10.2f}")
    for own in ours:
        for peer in peers:
            print(
                f"{own.name} against {peer.name}: {peer.seconds / own.seconds:.2f} times as fast, "
                f"in {own.peak_bytes / peer.peak_bytes:.2f} times the memory"
            )
    for own in ours[1:]:
        print(f"{own.name} against {ours[0].name}: {ours[0].seconds / own.seconds:.2f} times as fast")
    for own in ours:
        print(f"{own.name}: --plan says {own.planned_seconds:.2f} s a step, {own.plan_error:+.0%}")
    gflops = 1000 * ours[0].best["tflops"]
    print(f"{ours[0].name}: {gflops:.0f} GFLOP/s, {gflops / peak_gflops:.0%} of the best product measured")


def cost_of_flag(command: list[str], flag: str) -> float:
    """Processor time with the flag over that without. A shared machine's speed drifts by more than such a
    cost from one minute to the next, so the two run at once and feel the same drift."""
    environment = os.environ | {"OMP_WAIT_POLICY": "passive"}
    processes = [
        subprocess.Popen(command + extra, stdout=subprocess.DEVNULL, env=environment)
        for extra in ([], flag.split())
    ]
    plain, flagged = (usage.ru_utime + usage.ru_stime for usage in map(wait_for, processes))
    return flagged / plain


def missed_targets(
    case: Case, ours: list[Contestant], peers: list[Contestant], cpu: str, peak_gflops: float
) -> list[str]:
    own, seconds = ours[0], {c.name: c.seconds for c in ours + peers}
    speedups = {(own.name, peer.name): 1.0 for peer in peers} | case.least_speedup
    if re.search(r"\(avx512, (bf16|onednn)\)", cpu):  # dit takes oneDNN by itself only where there is AMX
        for peer in peers:
            speedups[own.name, peer.name] = max(speedups[own.name, peer.name], case.least_bf16_speedup)
    missed = [
        f"{fast} is {seconds[slow] / seconds[fast]:.2f} times as fast as {slow}, not {least}"
        for (fast, slow), least in speedups.items()
        if seconds[slow] < least * seconds[fast]
    ]
    missed += [f"{own.name} takes more memory than {c.name}" for c in peers if own.peak_bytes >= c.peak_bytes]
    if 1000 * own.best["tflops"] < case.least_share_of_peak * peak_gflops:
        missed.append(f"{own.name} does not reach {case.least_share_of_peak:.0%} of the best product")
    missed += [
        f"--plan is off by {c.plan_error:+.0%} for {c.name}, more than {MOST_PLAN_ERROR:.0%}"
        for c in ours
        if abs(c.plan_error) > MOST_PLAN_ERROR
    ]
    return missed


def run_case(case: Case, options: argparse.Namespace) -> list[str]:
    """Prints the case's results, and returns the targets that it missed."""
    train = [str(options.build / "bin/dit-train"), "--benchmark", "--json", "--quiet", "--device", "cpu"]
    peer = [sys.executable, "-m", "tests.bench.peer_step"]
    ours = [Contestant(name, train + flags) for name, flags in case.ours.items()]
    peers = [Contestant(name, peer + flags) for name, flags in case.peers.items()]
    peak_gflops = 0.0
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "transformer").mkdir()
        (Path(folder) / "transformer/config.json").write_text(json.dumps(case.config))
        flags = [*case.flags, "--model", folder, "--threads", str(options.threads)]
        flags += ["--resolution", str(options.resolution), "--max-train-steps", str(options.steps + 1)]
        for number in range(options.rounds):
            print(f"{case.title}; round {number + 1} of {options.rounds}", file=sys.stderr)
            cpu, gflops = measure_products(options.build, options.threads)
            peak_gflops = max(peak_gflops, gflops)
            for own in ours:
                own.plan(flags)
            for contestant in ours + peers:
                contestant.run(flags)
        costs = {flag: cost_of_flag(ours[0].command + flags, flag) for flag in case.most_cost}

    print(f"\n{case.title}, {options.resolution} px; best of {options.rounds}\nCPU: {cpu}")
    print_results(ours, peers, peak_gflops)
    missed = missed_targets(case, ours, peers, cpu, peak_gflops)
    for flag, cost in costs.items():
        print(f"{flag}: {cost:.3f} times the processor time")
        if cost > case.most_cost[flag]:
            missed.append(f"{flag} takes more than {case.most_cost[flag]} times the processor time")
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--case", action="append", choices=CASES, help="repeatable; the default is all")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--resolution", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=5, help="each contestant's best is reported")
    parser.add_argument("--steps", type=int, default=1, help="timed steps a round, after one that is not")
    options = parser.parse_args()
    if min(options.threads, options.rounds, options.steps) < 1:
        parser.error("--threads, --rounds and --steps must be at least 1")
    sys.stdout.reconfigure(line_buffering=True)
    missed = [f"{name}: {text}" for name in options.case or CASES for text in run_case(CASES[name], options)]
    if missed:
        sys.exit("\n".join(missed))


if __name__ == "__main__":
    main()
