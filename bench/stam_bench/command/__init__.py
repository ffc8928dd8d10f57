"""The command: its arguments, what each does, and what it prints."""
