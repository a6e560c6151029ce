"""Every question on which jaxgeom gives a verdict, named STAGE.QUESTION.

`decide` refuses other names, and tests/calibration requires null and planted cases for each.
"""

QUESTIONS = {
    # Geometry
    "geometry.coherence_shuffled": "Coherence against the same states in shuffled order",
    "geometry.coherence_loops": "Coherence of chains in a repetition loop against the others",
    "geometry.alignment_random_pairs": "Alignment against starts and ends paired at random",
    "geometry.alignment_stop_reason": "Alignment of finished chains against cut ones",
    "geometry.alignment_loops": "Alignment of chains in a repetition loop against the others",
    "geometry.d95_sample_size": "Global d95 against that of half of the start states",
    "geometry.d95_chain_length": "Local d95 against that of the chains' first halves",
    "geometry.d_mle_gaussian": "Intrinsic dimension against one Gaussian",
    "geometry.silhouette_gaussian": "Best silhouette against one Gaussian",
    #
    # Correctness
    #
    # Comparison
    #
    # Energy and the classifier
    #
    # Topology and guided decoding
    #
    # Operators and layers
}
