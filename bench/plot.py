"""The plot for the docs. It has no background, and colours that read on white and on black."""

import matplotlib
from matplotlib.figure import Figure

_INK = "#7d8590"
_ARMS = {"ours": ("slurm-slingshot", "#2f81f7"), "replay": ("replay of stock requests", "#d1700f")}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "bench",
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color"], _INK),
}


def draw(document, path):
    launches = [row["figures"] for row in document["rows"] if row["id"].startswith("later_steps")]
    (sweep,) = (row["figures"] for row in document["rows"] if row["id"] == "sweep")
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(7.2, 2.9), layout="constrained")
        left, right = figure.subplots(1, 2, width_ratios=(5, 2))
        for offset, (arm, (label, colour)) in zip((-0.2, 0.2), _ARMS.items(), strict=True):
            added = [launch["overhead"][arm]["value"] for launch in launches]
            places = [index + offset for index in range(len(launches))]
            bars = left.bar(places, added, 0.38, color=colour, label=label)
            left.bar_label(bars, [f"{x:+.{1 if abs(x) < 0.1 else 0}%}" for x in added], padding=2)
            seconds = sweep["ms"][arm]["median"] / 1000
            bars = right.bar(offset, seconds, 0.38, color=colour)
            right.bar_label(bars, [f"{seconds:.{2 if seconds < 1 else 1}f} s"], padding=2)
        left.set_title("Time added to a job's later srun -N2 true")
        left.set_xticks(range(len(launches)), [f"FM at {x['fm_delay_ms']} ms" for x in launches])
        left.legend(frameon=False, loc="upper left")
        right.set_title(f"Sweep of {sweep['orphans']:,} orphans")
        right.set_xticks([0], [f"FM at {sweep['fm_delay_ms']} ms"])
        for axes in left, right:
            axes.set_yticks([])
            axes.margins(0.08, 0.15)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
