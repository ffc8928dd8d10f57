"""Equinox models for the bench. Each maps a whole batch to a batch of outputs."""

from stam_models.cnn import CNN
from stam_models.linear import Linear
from stam_models.lookup import ContextMLP, Factorisation
from stam_models.mlp import MLP
from stam_models.resnet import ResNet20
from stam_models.transformer import Transformer

__all__ = ["CNN", "MLP", "ContextMLP", "Factorisation", "Linear", "ResNet20", "Transformer"]
