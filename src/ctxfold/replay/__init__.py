"""Estimates what recorded agent runs would have cost under each strategy."""
