"""The self-contained report, and its figures as files."""
