"""A page that uses every part."""
