"""Where tensors lie, checked on torch's device with no values, so that this needs no GPU."""

import pyarrow as pa
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from streamer.engine import trainer
from streamer.engine.device_choice import DeviceChoice
from streamer.models.encoding import ENCODERS
from streamer.models.model import PRESETS
from tests.helpers import engine, shop
from tests.models.helpers import new_model, random_examples, random_neighbourhoods, random_walks

META = torch.device("meta")
aten = torch.ops.aten
COPIES = aten._to_copy.default, aten.to.dtype_layout  # the second in inference mode


class LikeAGpu(TorchDispatchMode):
    """Refuses to mix devices, and counts what the host reads. All that it reads is ones."""

    def __init__(self):
        super().__init__()
        self.operations = self.reads = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        tensors = [each for each in tree_leaves((arguments, options)) if torch.is_tensor(each)]
        if any(tensor.is_meta for tensor in tensors):
            self.operations += 1
            if operation is aten._local_scalar_dense.default:
                self.reads += 1
                return 1
            if operation in COPIES and options.get("device", META) != META:
                self.reads += 1
                return torch.ones(arguments[0].shape, dtype=arguments[0].dtype)
            if operation is not aten.copy_.default:
                assert all(tensor.is_meta or not tensor.dim() for tensor in tensors), operation
        return operation(*arguments, **options)


@pytest.mark.parametrize("preset", PRESETS)
def test_the_host_reads_nothing_of_a_replayed_step_but_its_outcome(preset):
    model = new_model(META, preset=preset)
    with LikeAGpu() as device:
        model.learn(random_examples(0, preset=preset))
        assert device.reads == 1
        if model.preset.revisits_graph:
            model.rehearse(random_walks(0))
            model.publish(random_neighbourhoods(0))
            assert device.reads == 2


@pytest.mark.parametrize("encoder", ["mean", *ENCODERS])
def test_encoders_features_and_labels_stay_on_the_device(encoder, monkeypatch):
    device, work = LikeAGpu(), trainer.Trainer._work

    def watched(self):
        with device:
            work(self)

    monkeypatch.setattr(trainer.Trainer, "_work", watched)
    monkeypatch.setattr("streamer.engine.streamer.choose_device", lambda _: DeviceChoice(META, ""))
    events = shop(30)
    nodes = {"type": events["src_type"][-2:], "id": [events["src"][-1].as_py(), "with no edge"]}
    with engine(model={"encoder": encoder, "dim": 8, "heads": 2, "fan_out": 2}) as streamer:
        streamer.learn(pa.table(nodes | {"features": [[1.0], [2.0]], "label": ["a", "b"]}))
        streamer.learn(events)
        streamer.rehearse_one_step()
        streamer.score(events[-2:].drop_columns("timestamp"))
        assert streamer.embeddings()["predicted_label"].null_count < streamer.status()["nodes"]
        assert streamer.status()["steps"] == 1
    assert device.operations > device.reads > 0
