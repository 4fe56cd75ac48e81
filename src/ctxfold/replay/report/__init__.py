"""The replay's findings as a table, as JSON and as a page."""
