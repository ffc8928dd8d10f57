"""Published models, built from their checkpoints. None has dropout, and none reads a file."""

from stam_models.pretrained.bert import Bert, BertClassifier
from stam_models.pretrained.checkpoint import Checkpoint
from stam_models.pretrained.gpt2 import GPT2
from stam_models.pretrained.lora import LoRA
from stam_models.pretrained.resnet import ResNet18, ResNetClassifier

__all__ = ["GPT2", "Bert", "BertClassifier", "Checkpoint", "LoRA", "ResNet18", "ResNetClassifier"]
