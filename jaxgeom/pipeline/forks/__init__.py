"""The forks stage: answers forced, and continuations sampled, at every step."""
