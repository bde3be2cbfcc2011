"""A long run of `weir serve` before an origin that misbehaves. `scripts/soak-serve` starts it."""
