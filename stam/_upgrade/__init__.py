"""Reading the states of earlier releases."""
