import pytest
import torch


@pytest.fixture(autouse=True, scope="session")
def _one_thread():
    """As in the engine. On busy cores, more make these small steps a hundred times slower."""
    torch.set_num_threads(1)
