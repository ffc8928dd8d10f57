"""The ports against what transformers 5.27 and timm 1.0 compute, as compare_with_originals.py records it."""

import numpy as np
import pytest
from models.availability import skip_without

from models import compare_with_originals as comparison

ORIGINALS = {
    "bert_hidden": [-0.0658747, -0.248523, -0.0467435, -0.0287989],
    "bert_pooled": [0.167439, -0.280578, 0.174761, -0.0715304],
    "gpt2_logits": [0.492423, 0.611482, 2.57448, -1.38107],
    "resnet_evaluating": [-0.511669, 0.126639, 0.200008, -0.458431],
    "resnet_training": [-0.17171, -0.475727, -0.245986, -0.0197939],
    "resnet_means": [-8.87832, 0.294, 5.49316, 13.8345],
    "resnet_variances": [-46.4318, -2.53098, 84.4144, -314.335],
}


@pytest.mark.parametrize(
    ("repository", "port"),
    [
        (comparison.E5, comparison.ported_bert),
        (comparison.GPT, comparison.ported_gpt2),
        (comparison.RESNET, comparison.ported_resnet),
    ],
)
def test_a_port_computes_what_the_original_does(repository, port):
    skip_without(repository)
    for name, output in port().items():
        tolerance = 1e-4 * np.abs(ORIGINALS[name]).max()
        np.testing.assert_allclose(comparison.digest(output), ORIGINALS[name], rtol=0, atol=tolerance, err_msg=name)
