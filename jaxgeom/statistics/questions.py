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
    "correctness.measures": "Any measure's AUROC for correctness, with length held fixed",
    "correctness.unforced": "The same among the chains that answered by themselves",
    #
    # Screening
    "screening.beyond": "The chosen score's AUROC within prompts, with the controls held fixed",
    "screening.form": "The same with the form of a reply's last line held fixed too",
    "screening.gain": "The AUROC of the controls with the chosen score against theirs alone",
    #
    # Comparison
    "comparison.d_mle": "d_mle in two conditions",
    "comparison.d95_global": "Global d95 in two conditions",
    "comparison.d95_local": "Local d95 in two conditions",
    "comparison.gl_ratio": "The G/L ratio in two conditions",
    "comparison.alignment": "Alignment in two conditions",
    "comparison.coherence": "Coherence in two conditions",
    "comparison.silhouette": "The best silhouette in two conditions",
    "comparison.clusters": "The best k in two conditions",
    "comparison.other": "Any other per-chain measure in two conditions, a user's too",
    "comparison.alignment_finished": "Alignment where both chains finished",
    "comparison.alignment_cut": "Alignment where both chains were cut off",
    "comparison.alignment_no_loop": "Alignment where neither chain loops",
    "comparison.coherence_no_loop": "Coherence where neither chain loops",
    "comparison.d95_local_equal_length": "Local d95 over the same number of states",
    "comparison.operator_cosine": "The best operator's cosine against that of the mean",
    "comparison.learnability": "Any measure's rank correlation with the operators' gain",
    #
    # Crossing
    "crossing.text": "A measure on two models' texts, with the reader held fixed",
    "crossing.model": "A measure under two readers, with the text held fixed",
    "crossing.interaction": "The text's part under one reader against that under the other",
    #
    # Energy and the classifier
    "energy.chance": "The AUROC of −H for validity against chance",
    "energy.relevance": "The AUROC of −H against that of cosine relevance",
    "energy.added": "The held-out AUROC of relevance with energy against relevance alone",
    "energy.first_choice": "How often a question's lowest energy is valid, against chance",
    "energy.conservation": "The change within a chain against that to another chain's last step",
    "classifier.relevance": "The classifier's AUROC against that of cosine relevance",
    #
    # Forks and the logit lens
    "forks.reasoning": "The accuracy of whole chains against that of answers with no reasoning",
    "forks.exit": "The accuracy of the early exit against that of whole chains",
    "forks.step": "Whether any step of a chain changes its sampled answers more than sampling does",
    "forks.geometry": "Any measure of a step against its change of the answer, at a fixed position",
    "forks.reading": "How often any reader gives a chain's own answer against another chain's",
    "lens.lead": "How often a chain's own answer leads against another chain's",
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
    #
    # Steering and patching
    "steering.groups": "The distance between two groups' mean states against shuffled groups",
    "steering.effect": "A direction's effect on any measure against that of random directions",
    "patching.survival": "How often the answer survives a predicted state, against each control",
}
