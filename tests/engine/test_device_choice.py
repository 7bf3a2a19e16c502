import logging

import pytest
import torch

from streamer.engine import device_choice
from streamer.engine.device_choice import DeviceChoice
from streamer.errors import SettingsError
from streamer.models.model import Model
from tests.helpers import engine, shop

# Torch takes this for a device of its own, so it stands in for a card.
OTHER = torch.device("cpu", 0)


@pytest.fixture
def card(monkeypatch):
    def plug_in(device):
        monkeypatch.setattr(device_choice, "find_gpu", lambda: DeviceChoice(device, "the card"))

    device_choice._fault_of.cache_clear()
    yield plug_in
    device_choice._fault_of.cache_clear()


def device_after_learning(**config):
    with engine(**config) as streamer:
        streamer.learn(shop(100))
        assert streamer.status()["steps"] > 0
        return streamer.status()["device"]


def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_refused(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    caplog.set_level(logging.INFO)
    assert device_after_learning(device="auto") == "cpu"
    assert "The model runs on cpu" in caplog.text
    with pytest.raises(SettingsError, match="finds no GPU"):
        engine(device="cuda")


def test_auto_takes_a_card_that_agrees_with_the_cpu(card):
    card(OTHER)
    assert device_after_learning(device="auto") == "the card"


def test_auto_leaves_a_card_that_cannot_run_a_step(card, caplog):
    card(torch.device("meta"))
    assert device_after_learning(device="auto") == "cpu, because the card failed its check"
    assert "the card is not used, because a trial on it failed" in caplog.text


def test_auto_leaves_a_card_that_gives_other_vectors(card, caplog, monkeypatch):
    card(OTHER)
    learn = Model.learn
    monkeypatch.setattr(Model, "learn", lambda self, *a: self.device == OTHER or learn(self, *a))
    assert device_after_learning(device="auto") == "cpu, because the card failed its check"
    assert "other vectors than the CPU" in caplog.text
