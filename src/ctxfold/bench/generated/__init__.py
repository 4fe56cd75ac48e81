"""Tasks generated from a seed, whose answers no model can have memorised."""
