"""Chooses the passages of folded calls and results that a note keeps.

`texts` splits recent messages into texts, `strings` finds the lines and names in them, and
`sightings` lists where each was seen. `forecast` predicts which the agent will need again,
`selection` picks the passages that hold those, and `excerpts` writes them out.
This package needs numpy, which is slow to import, so it is loaded at the first fold.
"""
