"""The optimizers that the bench compares."""
