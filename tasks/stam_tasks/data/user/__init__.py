"""Reading and encoding a user's own data file."""
