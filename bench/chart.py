"""Draws the sweep: `python -m bench.chart sweep.json`, from `--benchmark-json sweep.json`."""

import json
import sys
from pathlib import Path

from matplotlib import pyplot

ratios = {}
for case in json.loads(Path(sys.argv[1]).read_text())["benchmarks"]:
    name, _, _ = case["extra_info"]["name"].partition(",")
    ratios.setdefault(name, []).append(case["extra_info"]["ratio"])

figure, ax = pyplot.subplots(figsize=(8, 6), layout="constrained")
for name, values in ratios.items():
    colors = ["C3" if value < 1 else "C0" for value in values]
    ax.scatter(values, [name] * len(values), s=18, c=colors, alpha=0.6, linewidths=0)
ax.axvline(1, color="0.4", linewidth=1)
ax.set(xscale="log", xlabel="speed-up over the fastest peer with a right answer")
ax.xaxis.set_major_formatter("{x:g}x")
ax.invert_yaxis()
figure.savefig(Path(__file__).parents[1] / "docs/pictures/sweep.png", dpi=80)
