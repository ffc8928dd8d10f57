"""Arrays and trees of them: dtypes, trainable leaves, devices, and tricks for XLA. They import nothing else here."""
