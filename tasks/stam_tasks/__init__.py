"""Data and losses. A task is a value that knows no optimizer."""
