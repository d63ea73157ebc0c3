"""The `race` fixture, which times fastreg beside its peers, and the closing table."""

import math
import os
import time
import timeit
import warnings
from dataclasses import dataclass, field

import pytest
from threadpoolctl import threadpool_info

import fastreg

PAUSE = 0.12  # seconds, for the last contestant's idle BLAS threads to stop spinning
BUDGET = 0.25  # seconds of rounds for each contestant
LEAST_ROUND = 0.002  # shorter calls are repeated within a round


@dataclass
class Result:
    name: str
    seconds: float
    peers: dict = field(default_factory=dict)  # seconds, or why there are none
    targets: dict = field(default_factory=dict)

    def ratio(self, peer="fastest"):
        times = [t for name, t in self.peers.items() if peer in ("fastest", name)]
        return min((t for t in times if not isinstance(t, str)), default=math.nan) / self.seconds


RESULTS = []
NOTES = []
USED = set()  # peers that have been imported and compiled


def warm_up(call):
    """Return a call's answer, and the rounds and calls per round that fit the budget."""
    time.sleep(PAUSE)
    start = time.perf_counter()
    answer = call()
    seconds = time.perf_counter() - start
    if seconds < LEAST_ROUND * 25:
        seconds = min(timeit.repeat(call, number=1, repeat=3))
    calls = max(int(LEAST_ROUND / seconds), 1)
    return answer, min(max(int(BUDGET / (seconds * calls)), 1), 100), calls, seconds


@pytest.fixture
def race(benchmark):
    """Time `ours` and each peer by their best round, after checking every answer."""

    def run(name, ours, peers, check, targets=None):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            answer, rounds, calls, _ = warm_up(ours)
            assert check(answer)
            benchmark.pedantic(ours, rounds=max(rounds, 3), iterations=calls)
            result = Result(name, benchmark.stats.stats.min, targets=targets or {})
            for peer, call in peers.items():
                result.peers[peer] = time_peer(call, check, peer not in USED)
                USED.add(peer)
        benchmark.extra_info.update(result.peers, name=name, ratio=result.ratio())
        RESULTS.append(result)
        print(row(result, 0))  # shown at once under -s

    return run


def time_peer(call, check, first_use):
    try:
        answer, rounds, calls, seconds = warm_up(call)
    except ImportError:
        return "absent"
    except (ValueError, ArithmeticError):
        return "failed"
    if not check(answer):
        return "inexact"
    if seconds > 2.5 and not first_use:  # a warm-up could not matter
        return seconds
    return min(timeit.repeat(call, number=calls, repeat=rounds)) / calls


def describe(result, peer):
    seconds = result.peers.get(peer)
    if isinstance(seconds, str):
        return f"{peer} {seconds}"
    text, target = f"{peer} {result.ratio(peer):.3g}x", result.targets.get(peer)
    if target:
        text += f" (target {target:g}x{', MISSED' * (result.ratio(peer) < target)})"
    return text


def row(result, width):
    peers = "; ".join(describe(result, peer) for peer in ["fastest", *result.peers])
    return f"{result.name:<{width}}  {result.seconds * 1e3:9.4g} ms  {peers}"


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    outcome = yield
    if not RESULTS:
        return outcome
    write = terminalreporter.write_line
    terminalreporter.section("speed-up of fastreg over each peer")
    blas = {
        f"{lib['internal_api']} {lib.get('architecture')}"
        for lib in threadpool_info()
        if lib["user_api"] == "blas"
    }
    write(f"fastreg backend: {fastreg.backend()}; BLAS: {', '.join(sorted(blas))}")
    for name in {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & set(os.environ):
        write(f"{name} is set, which slows NumPy. Unset it for a fair race.")
    width = max(len(result.name) for result in RESULTS)
    for result in RESULTS:
        write(row(result, width))
    ratios = [result.ratio() for result in RESULTS if result.ratio() > 0]
    mean = math.exp(sum(map(math.log, ratios)) / max(len(ratios), 1))
    write(
        f"geometric mean over the fastest peer: {mean:.3g}x; {sum(r < 1 for r in ratios)} under 1"
    )
    for note in NOTES:
        write(note)
    return outcome
