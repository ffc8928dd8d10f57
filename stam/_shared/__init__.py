"""Parts that several optimizers have. They import `_rules` and `_arrays`."""
