import json
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file

from stam_tasks.data.files import DataError
from stam_tasks.data.hub import load_model, tokenise
from stam_tasks.data.text import Speech, speeches

NAME, WEIGHT = "owner/tiny", np.arange(6, dtype=np.float32).reshape(2, 3)


def build(checkpoint):
    return (checkpoint / "layer").tensor("weight", 2, 3)


def write_weights(folder, tensors=None):
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors or {"layer.weight": WEIGHT}, folder / "model.safetensors")
    return folder / "model.safetensors"


@pytest.fixture(autouse=True)
def unreachable_hub(monkeypatch):
    def refuse(repository, name):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)


@pytest.fixture
def tokenizer_file(tmp_path):
    model = {"type": "WordLevel", "vocab": {"?": 0, "to": 1, "be": 2}, "unk_token": "?"}
    truncation = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    settings = {"version": "1.0", "model": model, "pre_tokenizer": {"type": "Whitespace"}, "truncation": truncation}
    path = tmp_path / "tiny/tokenizer.json"
    path.parent.mkdir()
    path.write_text(json.dumps(settings))
    return path


@pytest.mark.parametrize("folder", [NAME, "tiny"])
def test_weights_come_from_a_folder_of_either_name_as_numpy_float32(tmp_path, folder):
    write_weights(tmp_path / folder, {"layer.weight": WEIGHT.astype(np.float16)})
    weight = load_model(build, NAME, tmp_path)
    assert isinstance(weight, np.ndarray)
    np.testing.assert_array_equal(weight, WEIGHT, strict=True)


def test_weights_that_are_not_in_the_folder_come_from_the_client(tmp_path, monkeypatch):
    cached = {(NAME, "model.safetensors"): str(write_weights(tmp_path / "cache"))}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *file: cached[file])
    np.testing.assert_array_equal(load_model(build, NAME, tmp_path), WEIGHT)


def test_unreachable_weights_say_what_to_put_where(tmp_path):
    with pytest.raises(DataError, match=r"model\.safetensors of owner/tiny .*ConnectionError") as caught:
        load_model(build, NAME, tmp_path)
    assert f"put it in {tmp_path / NAME}" in str(caught.value)
    with pytest.raises(DataError, match="put it in DIR/owner/tiny, with --data-dir DIR"):
        load_model(build, NAME, None)


@pytest.mark.parametrize(
    ("tensors", "complaint"),
    [
        ({"other": WEIGHT}, "no tensor layer.weight"),
        ({"layer.weight": WEIGHT.reshape(3, 2)}, r"shape \(2, 3\), found \(3, 2\)"),
        ({"layer.weight": WEIGHT * np.nan}, "layer.weight is not finite"),
    ],
)
def test_wrong_weights_are_named(tmp_path, tensors, complaint):
    write_weights(tmp_path / NAME, tensors)
    with pytest.raises(DataError, match=rf"model\.safetensors .*{complaint}"):
        load_model(build, NAME, tmp_path)


@pytest.mark.parametrize("kept", [0, 20, -4])
def test_truncated_weights_are_named(tmp_path, kept):
    path = write_weights(tmp_path / NAME)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DataError, match=r"model\.safetensors is truncated"):
        load_model(build, NAME, tmp_path)


def test_texts_are_tokenised_whole(tmp_path, tokenizer_file):
    assert tokenise(["to be or to", "be"], NAME, 3, tmp_path) == [[1, 2, 0, 1], [2]]


def test_a_wrong_or_truncated_tokenizer_is_named(tmp_path, tokenizer_file):
    with pytest.raises(DataError, match=r"tokenizer\.json .*vocabulary of 4 tokens, found 3"):
        tokenise(["be"], NAME, 4, tmp_path)
    tokenizer_file.write_text(tokenizer_file.read_text()[:-9])
    with pytest.raises(DataError, match=r"tokenizer\.json is truncated"):
        tokenise(["be"], NAME, 3, tmp_path)


def test_without_the_extra_the_package_imports_and_loading_names_the_extra():
    program = (
        "import sys; sys.modules.update(huggingface_hub=None, safetensors=None, tokenizers=None)\n"
        "import stam_tasks.workloads\n"
        "stam_tasks.data.hub.load_model(print, 'owner/tiny', None)"
    )
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "DataError: Pretrained models need safetensors" in error
    assert "`pretrained` extra" in error


def test_a_speech_has_its_words_without_its_speaker():
    text = "ROMEO:\nHark:\nwho is there?\n\nNURSE:\n\n\nFirst Citizen:\nI.\n\nExit\nall\n"
    assert speeches(text) == [Speech("ROMEO", "Hark:\nwho is there?"), Speech("First Citizen", "I.")]
