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
    "energy.chance": "The AUROC of −H for validity against chance",
    "energy.relevance": "The AUROC of −H against that of cosine relevance",
    "energy.added": "The held-out AUROC of relevance with energy against relevance alone",
    "energy.first_choice": "How often a question's lowest energy is valid, against chance",
    "energy.conservation": "The change within a chain against that to another chain's last step",
    "classifier.relevance": "The classifier's AUROC against that of cosine relevance",
    #
    # Topology and guided decoding
    "topology.correlation": "The correlation of total persistence with correctness",
    "topology.correlation_fixed_length": "The same with length held fixed",
    "topology.accuracy_drop": "Whether accuracy falls at any number of steps",
    "topology.measure_drop": "Whether any topological measure falls at any number of steps",
    "guided.improvement": "Guided accuracy against that of each other arm",
    #
    # Operators and layers
    "operators.gain": "The chosen operator's test error against the mean's and ridge's",
    "operators.lift": "Its probes against the majority token and a probe on its raw inputs",
}
