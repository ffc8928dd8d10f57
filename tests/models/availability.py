"""Real weights for the tests that need them."""

import pytest

from stam_tasks.data.files import DataError
from stam_tasks.data.hub import locate_model_file


def skip_without(repository):
    """Only a failed download skips: weights that are there and do not load must fail."""
    try:
        locate_model_file(repository, "model.safetensors", None)
    except DataError as error:
        pytest.skip(str(error))
