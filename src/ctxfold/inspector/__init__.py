"""Shows what a store's conversations saved, what the model saw, and what it had to look up."""
