"""Newton's method on the multipliers, for smooth terms that act on each arm alone. It finds witnesses for `proof.dual`."""
