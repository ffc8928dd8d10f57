"""Carrying out runs, in this process or in others."""
