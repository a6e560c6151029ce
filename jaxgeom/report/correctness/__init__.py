"""The section on which measures predict correctness."""
