"""The agents that play a trial: a plain tool loop, or the real dsh."""
