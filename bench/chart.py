"""Draws the sweep: `python -m bench.chart sweep.json`, after `--sweep --results=sweep.json`."""

import json
import sys
from pathlib import Path

from matplotlib import pyplot

from bench.report import Result, means

results = [Result(**case) for case in json.loads(Path(sys.argv[1]).read_text())]
results = [result for result in results if result.name[0].isupper() and result.ratio() > 0]
figure, ax = pyplot.subplots(figsize=(8, 5.2), layout="constrained")
for name, (mean, *_) in sorted(means(results).items(), key=lambda item: item[1]):
    ratios = [result.ratio() for result in results if result.name.partition(",")[0] == name]
    colors = ["C3" if ratio < 1 else "C0" for ratio in ratios]
    ax.scatter(ratios, [name] * len(ratios), s=16, c=colors, alpha=0.45, linewidths=0)
    ax.scatter([mean], [name], marker="|", s=220, c="black")
ax.axvline(1, color="0.4", linewidth=1)
ax.set(
    xscale="log", xlabel="speed-up over the fastest right peer: each case, and the geometric mean"
)
ax.xaxis.set_major_formatter("{x:g}x")
figure.savefig(Path(__file__).parents[1] / "docs/pictures/sweep.png", dpi=90)
