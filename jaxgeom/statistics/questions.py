"""Every question on which jaxgeom gives a verdict, named STAGE.QUESTION.

`decide` refuses other names, and tests/calibration requires null and planted cases for each.
"""

QUESTIONS = {
    # Geometry
    "geometry.coherence_shuffled": "Coherence against the same states in shuffled order",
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
