"""The topology paper's tables."""

from jaxgeom.analysis.topology.measures import TITLES
from jaxgeom.report.blocks import Number, Table

_TASKS = ("GSM8K", "MATH", "ARC")
# Pearson's and Spearman's correlation with accuracy, on each task.
_CORRELATIONS = {
    "total_persistence": ((0.89, 0.87), (0.84, 0.81), (0.82, 0.79)),
    "betti_1": ((0.76, 0.74), (0.71, 0.68), (0.68, 0.65)),
    "betti_0": ((0.62, 0.60), (0.58, 0.56), (0.55, 0.52)),
    "mean_persistence": ((0.85, 0.83), (0.79, 0.76), (0.77, 0.74)),
}
# Accuracy in percent without and with guidance, on each task. Our copy of the paper is a scan
# that loses some decimal points; 71.3 and 68.7 are the likeliest readings.
_ACCURACY = {
    "GPT-4": ((92.0, 96.2), (71.3, 76.5), (85.2, 89.1)),
    "LLaMA-70B": ((87.4, 91.1), (62.1, 68.8), (78.3, 82.9)),
    "Mistral-7B": ((78.5, 82.9), (48.2, 52.5), (68.7, 73.1)),
}

CORRELATIONS = Table(
    "Published Table 1, for much larger models",
    ("Pearson, Spearman", *_TASKS),
    [
        (TITLES[name], *(Number(f"{r:.2f}, {rho:.2f}", r, Spearman=rho) for r, rho in pairs))
        for name, pairs in _CORRELATIONS.items()
    ],
    "published",
    detail=True,
)
ACCURACY = Table(
    "Published Table 2, in percent. GPT-4's API gives no attention to repeat its row with.",
    ("Baseline → guided", *_TASKS),
    [
        (model, *(Number(f"{plain} → {guided}", plain, guided=guided) for plain, guided in pairs))
        for model, pairs in _ACCURACY.items()
    ],
    "published-accuracy",
    detail=True,
)
IMPROVEMENT = Table(
    "Published Table 3, in points",
    ("", "Improvement", "SD", "p, paired t"),
    [("GSM8K", 4.3, 1.2, "< 0.001"), ("MATH", 5.1, 2.3, "< 0.01"), ("ARC", 4.6, 1.8, "< 0.001")],
    "published-improvement",
    detail=True,
)
