"""A folder that an agent works in, and the tools that keep it there."""
