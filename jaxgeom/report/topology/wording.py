"""What the topology sections share: names, and the paper's published figures."""

TASKS = {"gsm8k": "GSM8K", "math": "MATH", "arc": "ARC"}

_NAMES = {
    "total_persistence": "Total persistence",
    "h0_persistence": "Persistence of H0",
    "h1_persistence": "Persistence of H1",
    "h2_persistence": "Persistence of H2",
    "mean_persistence": "Mean persistence",
    "persistence_gain": "Gain per generated token",
    "capacity": "Capacity, Π/log Π",
    "h1_bars": "H1 bars",
    "h2_bars": "H2 bars",
    "betti_0": "β0",
    "betti_1": "β1",
    "betti_2": "β2",
    "rips_persistence": "Rips persistence",
}
PER_CHAIN = tuple(_NAMES)
TITLES = {
    **_NAMES,
    **{f"{name}_without_first": f"{title}, no first token" for name, title in _NAMES.items()},
    "tokens": "Length in tokens",
    "mean_logprob": "Mean log-probability",
    "accuracy": "Accuracy",
}

# Table 1: Pearson's, then Spearman's correlation with accuracy, each for TASKS.
PUBLISHED_CORRELATIONS = {
    "total_persistence": (0.89, 0.84, 0.82, 0.87, 0.81, 0.79),
    "betti_1": (0.76, 0.71, 0.68, 0.74, 0.68, 0.65),
    "betti_0": (0.62, 0.58, 0.55, 0.60, 0.56, 0.52),
    "mean_persistence": (0.85, 0.79, 0.77, 0.83, 0.76, 0.74),
}
# Table 2: accuracy in percent without, then with guidance, each for TASKS. Our copy of the paper
# is a scan that loses some decimal points; 71.3 and 68.7 are the likeliest readings.
PUBLISHED_ACCURACY = {
    "GPT-4": (92.0, 71.3, 85.2, 96.2, 76.5, 89.1),
    "LLaMA-70B": (87.4, 62.1, 78.3, 91.1, 68.8, 82.9),
    "Mistral-7B": (78.5, 48.2, 68.7, 82.9, 52.5, 73.1),
}
# Table 3: mean improvement in points, its standard deviation, and the paired t-test's p.
PUBLISHED_IMPROVEMENT = {
    "gsm8k": (4.3, 1.2, "< 0.001"),
    "math": (5.1, 2.3, "< 0.01"),
    "arc": (4.6, 1.8, "< 0.001"),
}
