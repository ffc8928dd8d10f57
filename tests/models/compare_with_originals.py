"""Compare whole outputs of the ported models with those of transformers and timm.

The two halves may run in separate environments, since the project does not depend on PyTorch:

    python compare_with_originals.py record outputs.npz    # needs torch, transformers and timm
    python compare_with_originals.py compare outputs.npz   # needs stam-jax[pretrained]

`record` also prints the digests that test_pretrained.py pins.
"""

import sys

import numpy as np

E5, GPT, RESNET = "intfloat/e5-small-v2", "distilbert/distilgpt2", "timm/resnet18.a1_in1k"
TEXTS = ("O Romeo, Romeo! wherefore art thou Romeo?", "Ay, my lord.")
GPT_LENGTH = 5
PICTURES = np.sin(np.arange(4 * 64 * 64 * 3) ** 1.3 / 500).reshape(4, 64, 64, 3).astype(np.float32)


def digest(output):
    """Four projections on fixed waves, so that every number in the output counts."""
    waves = np.cos(np.outer(np.arange(1, 5), np.arange(output.size)))
    return waves @ np.ravel(output) / np.sqrt(output.size)


def originals():
    import timm
    import torch
    from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

    torch.set_grad_enabled(False)
    padded = AutoTokenizer.from_pretrained(E5)(list(TEXTS), padding=True, return_tensors="pt")
    hidden, mask = AutoModel.from_pretrained(E5).eval()(**padded).last_hidden_state, padded.attention_mask[..., None]
    tokens = torch.tensor([row[:GPT_LENGTH] for row in AutoTokenizer.from_pretrained(GPT)(list(TEXTS)).input_ids])
    resnet = timm.create_model(f"hf-hub:{RESNET}", pretrained=True, num_classes=0)
    pictures = torch.tensor(PICTURES).permute(0, 3, 1, 2)
    norms = [layer for layer in resnet.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    outputs = {
        "bert_hidden": hidden,
        "bert_pooled": (hidden * mask).sum(1) / mask.sum(1),
        "gpt2_logits": AutoModelForCausalLM.from_pretrained(GPT).eval()(tokens).logits,
        "resnet_evaluating": resnet.eval()(pictures),
        "resnet_training": resnet.train()(pictures),
        "resnet_means": torch.cat([norm.running_mean for norm in norms]),
        "resnet_variances": torch.cat([norm.running_var for norm in norms]),
    }
    return {name: output.numpy() for name, output in outputs.items()}


def ported_bert():
    import equinox as eqx
    import jax

    from stam_models.pretrained import Bert, BertClassifier
    from stam_tasks.data.hub import load_model, tokenise

    bert = load_model(Bert, E5, None)
    rows = tokenise(TEXTS, E5, len(bert.tokens), None)
    tokens = np.array([row + [0] * (len(rows[0]) - len(row)) for row in rows])
    headless = eqx.tree_at(lambda model: model.head, BertClassifier(bert, 1, key=jax.random.key(0)), eqx.nn.Identity())
    hidden, pooled = jax.jit(lambda model, x: (model.body(x), model(x)))(headless, tokens)
    return {"bert_hidden": hidden, "bert_pooled": pooled}


def ported_gpt2():
    import jax

    from stam_models.pretrained import GPT2
    from stam_tasks.data.hub import load_model, tokenise

    gpt2 = load_model(GPT2, GPT, None)
    tokens = np.array([row[:GPT_LENGTH] for row in tokenise(TEXTS, GPT, len(gpt2.tokens), None)])
    return {"gpt2_logits": jax.jit(GPT2.__call__)(gpt2, tokens)}


def ported_resnet():
    import jax

    from stam_models.pretrained import ResNet18
    from stam_tasks.data.hub import load_model

    both_modes = jax.jit(lambda model, x: (model(x, False)[0], *model(x, True)))
    evaluating, training, moved = both_modes(load_model(ResNet18, RESNET, None), PICTURES)
    leaves = jax.tree.leaves_with_path(moved)
    return {
        "resnet_evaluating": evaluating,
        "resnet_training": training,
        "resnet_means": np.concatenate([leaf for path, leaf in leaves if path[-1].name == "running_mean"]),
        "resnet_variances": np.concatenate([leaf for path, leaf in leaves if path[-1].name == "running_variance"]),
    }


def record(path):
    outputs = originals()
    np.savez(path, **outputs)
    for name, output in outputs.items():
        print(f'"{name}": [{", ".join(f"{number:.6g}" for number in digest(output))}],')


def compare(path):
    recorded = np.load(path)
    for name, output in (ported_bert() | ported_gpt2() | ported_resnet()).items():
        difference, size = np.abs(output - recorded[name]).max(), np.abs(recorded[name]).max()
        print(f"{name}: largest difference {difference:.1e}, largest value {size:.3g}")
        assert difference < 1e-4 * size


if __name__ == "__main__":
    {"record": record, "compare": compare}[sys.argv[1]](sys.argv[2])
