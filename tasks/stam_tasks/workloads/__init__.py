"""Fine-tuning of published models on real data. Building a task needs the `pretrained` extra; importing does not."""

from stam_tasks.workloads.adapters import lora
from stam_tasks.workloads.attribution import speakers
from stam_tasks.workloads.pictures import cifar

__all__ = ["cifar", "lora", "speakers"]
