"""Which device the model runs on. A GPU that nobody asked for must first agree with the CPU."""

import logging
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from streamer.config import Settings
from streamer.config.sections import ModelSettings
from streamer.engine.learner import Learner
from streamer.engine.warm_up import sample_events
from streamer.errors import SettingsError
from streamer.graph.graph import Graph
from streamer.kernels import Array
from streamer.models.device import CPU

log = logging.getLogger(__name__)

# Five steps, so that the last ones replay a CUDA graph.
CHECK_EVENTS, CHECK_NODES = 160, 24
# Of the vectors' length. Sums are taken in another order, and training spreads the rounding.
TOLERANCE = 0.02


class DeviceChoice(NamedTuple):
    device: torch.device
    description: str


def choose_device(settings: Settings) -> DeviceChoice:
    if settings.device == "cpu":
        return DeviceChoice(CPU, "cpu")
    if (gpu := find_gpu()) is None:
        if settings.device == "cuda":
            raise SettingsError('device is "cuda", but torch finds no GPU; set device=auto or cpu')
        choice = DeviceChoice(CPU, "cpu")
    elif settings.device == "auto" and (fault := _fault_of(gpu.device, settings.model)):
        log.warning("%s is not used, because %s", gpu.description, fault)
        choice = DeviceChoice(CPU, f"cpu, because {gpu.description} failed its check")
    else:
        choice = gpu
    log.info("The model runs on %s", choice.description)
    return choice


def find_gpu() -> DeviceChoice | None:
    """The caller's current GPU, by its index: torch keeps a current one for each thread."""
    if not torch.cuda.is_available():
        return None
    try:
        device = torch.device("cuda", torch.cuda.current_device())
        return DeviceChoice(device, f"{device} ({torch.cuda.get_device_name(device)})")
    except RuntimeError as error:  # such as a card that another process holds exclusively
        log.warning("CUDA did not start: %s", _first_line(error))
        return None


@cache
def _fault_of(device: torch.device, model: ModelSettings) -> str | None:
    settings = Settings(model=model)
    expected = _trial_vectors(settings, CPU)
    try:
        found = _trial_vectors(settings, device)
    except Exception as error:  # Drivers and missing kernels raise errors of many types.
        return f"a trial on it failed: {_first_line(error)}"
    if np.linalg.norm(found - expected) <= TOLERANCE * np.linalg.norm(expected):
        return None
    return "a trial on it gave other vectors than the CPU gives"


def _trial_vectors(settings: Settings, device: torch.device) -> Array:
    learner = Learner(settings, Graph(settings), device)
    try:
        learner.learn(sample_events(CHECK_EVENTS, CHECK_NODES))
        learner.close_batch()
        learner.rehearse_once()
        learner.settle()
        return learner.trainer.run(learner.model.vectors, learner.graph.ids.occupied())
    finally:
        learner.trainer.stop()


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
