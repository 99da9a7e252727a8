"""Newton's method on the multipliers, which finds witnesses for the dual certificate."""
