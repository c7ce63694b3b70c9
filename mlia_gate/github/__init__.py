"""All that is particular to GitHub: events, the comment, workflow commands and the Action."""
