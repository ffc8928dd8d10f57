"""The bench: experiments, one runner for them all, stored results and the report."""
