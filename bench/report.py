"""The `race` fixture, which times fastreg beside its peers, and the closing table."""

import json
import math
import os
import time
import timeit
import warnings
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean

import pytest
from threadpoolctl import threadpool_info

import fastreg

PAUSE = 0.11  # seconds, for the last contestant's idle BLAS threads to stop spinning
LEAST_ROUND = 0.004  # seconds; shorter calls are repeated within a round
BUDGET, LEAST_ROUNDS, MOST_ROUNDS = 0.2, 2, 7  # seconds for the slowest contestant's rounds
HEADER = f"{'work':<42}{'fastreg':>8}{'NumPy':>8}{'':>7}  {'fastest other peer':<21}{'':>7}"


@dataclass
class Result:
    name: str
    seconds: float
    peers: dict = field(default_factory=dict)  # seconds, or why there are none
    targets: dict = field(default_factory=dict)  # by peer, or "fastest"

    def best(self, accepts=lambda name: True):
        """Return the fastest of some peers that were right, else any of them, and its time."""
        some = [pair for pair in self.peers.items() if accepts(pair[0])]
        return min(
            some,
            key=lambda pair: math.inf if isinstance(pair[1], str) else pair[1],
            default=("", ""),
        )

    def ratio(self, peer="fastest"):
        _, seconds = self.best(lambda name: peer in ("fastest", name))
        return math.nan if isinstance(seconds, str) else seconds / self.seconds


RESULTS, NOTES = [], []


def _warm_up(call, check):
    """Return why a contestant does not count, or else the calls in one of its rounds."""
    try:
        start = time.perf_counter()
        answer = call()
        seconds = time.perf_counter() - start
    except ImportError:
        return "absent"
    except ValueError, ArithmeticError:
        return "failed"
    if not check(answer):
        return "inexact"
    seconds = timeit.timeit(call, number=1) if seconds < 0.1 else seconds
    return math.ceil(LEAST_ROUND / seconds), seconds


@pytest.fixture
def race(pytestconfig):
    """Check every answer, and time everyone by the best of the same number of rounds."""

    def run(name, ours, peers, check, targets=None, strict=None):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert (strict or check)(ours())
            calls = {"fastreg": ours} | peers
            times = {who: _warm_up(call, check) for who, call in calls.items()}
            timed = {who: pair for who, pair in times.items() if not isinstance(pair, str)}
            slowest = max(number * seconds for number, seconds in timed.values())
            rounds = min(max(int(BUDGET / slowest), LEAST_ROUNDS), MOST_ROUNDS)
            for k, (who, (number, seconds)) in enumerate(timed.items()):
                time.sleep(PAUSE * (k != 1))
                if seconds < 0.2:  # to wake the cores after the pause
                    calls[who]()
                times[who] = min(timeit.repeat(calls[who], number=number, repeat=rounds)) / number
        RESULTS.append(Result(name, times.pop("fastreg"), times, targets or {}))
        if path := pytestconfig.getoption("--results"):
            Path(path).write_text(json.dumps(list(map(asdict, RESULTS))))

    return run


def duration(seconds):
    if isinstance(seconds, str):
        return seconds
    seconds = float(f"{seconds:.3g}")
    unit, size = next(pair for pair in (("s", 1), ("ms", 1e-3), ("us", 0)) if seconds >= pair[1])
    return f"{rounded(seconds / (size or 1e-6))} {unit}"


def rounded(x):
    return f"{x:,.0f}" if x >= 9.95 else f"{x:.1f}" if x >= 0.995 else f"{x:.2f}"


def speed_up(result, peer):
    return "" if not peer or math.isnan(ratio := result.ratio(peer)) else f"{rounded(ratio)}x"


def row(result):
    numpy, own = result.best(lambda name: name.startswith("NumPy"))
    peer, other = result.best(lambda name: not name.startswith("NumPy"))
    name = result.name if len(result.name) < 42 else f"{result.name}\n{'':42}"
    return (
        f"{name:<42}{duration(result.seconds):>8}{duration(own):>8}{speed_up(result, numpy):>7}  "
        f"{peer.partition(',')[0]:<13}{duration(other):>8}{speed_up(result, peer):>7}"
    ).rstrip()


def means(results):
    """Return the geometric mean speed-up over the fastest peer, by estimator or metric."""
    ratios = {}
    for result in (result for result in results if result.ratio() > 0):
        ratios.setdefault(result.name.partition(",")[0], []).append(result.ratio())
    return {name: (geometric_mean(own), len(own), min(own)) for name, own in ratios.items()}


def _sweep_lines():
    for title, test in ("estimator", str.isupper), ("metric", str.islower):
        own = [result for result in RESULTS if test(result.name[0]) and result.ratio() > 0]
        if own:
            yield f"\n{title:<28}{'cases':>6}{'mean':>8}{'least':>8}"
            whole = geometric_mean(map(Result.ratio, own)), len(own), min(map(Result.ratio, own))
            for name, (mean, count, least) in (means(own) | {"all": whole}).items():
                yield f"{name:<28}{count:>6}{rounded(mean):>7}x{rounded(least):>7}x"


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter, config):
    outcome = yield
    if not RESULTS:
        return outcome
    write, is_sweep = terminalreporter.write_line, config.getoption("--sweep")
    terminalreporter.section("the slowest cases" if is_sweep else "fastreg and its peers")
    worst = sorted((result for result in RESULTS if result.ratio() > 0), key=Result.ratio)
    for line in [
        HEADER.rstrip(),
        *map(row, worst[:30] if is_sweep else RESULTS),
        *(_sweep_lines() if is_sweep else [""]),
    ]:
        write(line)
    for result in RESULTS:
        for peer in (
            peer for peer, target in result.targets.items() if result.ratio(peer) < target
        ):
            ratio = speed_up(result, peer)
            write(f"Under {result.targets[peer]:g}x {peer}, at {ratio}: {result.name}")
    if absent := sorted(
        {who for one in RESULTS for who, why in one.peers.items() if why == "absent"}
    ):
        write(f"Absent: {', '.join(absent)}. Install the peers extra.")
    blas = {
        f"{lib['internal_api']} {lib.get('architecture')}"
        for lib in threadpool_info()
        if lib["user_api"] == "blas"
    }
    write(f"Backend: {fastreg.backend()}. BLAS: {', '.join(sorted(blas))}.")
    for name in {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & set(os.environ):
        write(f"{name} is set, which can slow NumPy.")
    for note in NOTES:
        write(note)
    return outcome
