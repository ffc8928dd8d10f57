"""Pure functions, one equation each. The optimizers call these and no copy of them."""
