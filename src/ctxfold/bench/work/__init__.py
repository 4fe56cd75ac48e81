"""The `work` family: one long shift in a shop's back office, with real files and nothing tagged."""
