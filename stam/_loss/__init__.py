"""The optimizers that need the loss: `model_based`, SPS, NGN and SPP."""
