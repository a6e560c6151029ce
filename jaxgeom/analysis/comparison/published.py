"""What the geometry paper (Anderson, The Geometry of Thought) prints, to be shown beside ours.

Only the numbers in its text are here, and none that it draws without printing.
"""

MODELS = ("8B", "70B")
"""Llama-3-8B-Instruct and Llama-3.1-70B-Instruct."""

DOMAINS = {
    "scotus": "Law",
    "casehold": "Law",
    "gpqa": "Science",
    "arc": "Science",
    "humaneval": "Code",
    "gsm8k": "Math",
    "math": "Math",
}
"""The paper's domain that each task belongs to."""

PUBLISHED: dict[str, dict[str, tuple[float, float]]] = {
    "d95_global": {"Law": (501, 274), "Science": (237, 235), "Code": (115, 92), "Math": (501, 501)},
    "gl_ratio": {
        "Law": (9.82, 0.98),
        "Science": (4.65, 1.03),
        "Code": (1.12, 1.10),
        "Math": (9.82, 9.82),
    },
    # Math is printed as "0.95-0.96", with a change of -0.01.
    "alignment": {"Law": (0.72, 0.94), "Code": (0.46, 0.63), "Math": (0.96, 0.95)},
    "silhouette": {"Law": (0.07, 0.26), "Code": (0.133, 0.417)},
    "coherence": {
        "Law": (-0.40, -0.40),
        "Science": (-0.40, -0.40),
        "Code": (-0.42, -0.40),
        "Math": (-0.42, -0.40),
    },
}

ALIGNMENT_CHANGE = {
    "Law": (0.22, 0.14, 0.30),
    "Science": (0.15, 0.08, 0.22),
    "Code": (0.18, 0.08, 0.28),
    "Math": (-0.01, -0.07, 0.05),
}
"""70B minus 8B: estimate, low and high."""

RECORD = {
    "source": "Anderson, The Geometry of Thought: as printed there, not measured here",
    "models": MODELS,
    "values": PUBLISHED,
    "alignment_change": ALIGNMENT_CHANGE,
}
"""What a saved study carries of them."""
