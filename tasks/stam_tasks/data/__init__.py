"""Readers of the real data sets. None of them makes data up, and none unpickles."""
