"""From traces to figures, and from figures to JSON, Markdown and HTML."""
