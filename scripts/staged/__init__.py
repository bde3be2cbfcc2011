"""Real jobs that are each slow for one known reason. `scripts/stage-jobs` runs them."""
