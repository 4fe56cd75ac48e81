"""PawBench tasks that are graded by code, run from the user's own checkout."""
