import json
import subprocess
import sys

import pytest

PROGRAM = """
import gc, json, sys
from numba.core.dispatcher import Dispatcher
from streamer.engine.warm_up import warm_up
from streamer.queries import recommending
from tests.helpers import engine, shop

def loaded():
    kernels = (each for each in gc.get_objects() if type(each).__mro__.count(Dispatcher))
    return {(each.__name__, str(form)) for each in kernels for form in each.signatures}

events = shop(20_000)
with engine(sys.argv[1], model=json.loads(sys.argv[2])) as streamer:
    warm_up(streamer.settings)
    before = loaded()
    streamer.learn(events[:1])
    streamer.learn(events[1:])
    streamer.rehearse()
    streamer.score(events[:5].drop_columns("timestamp"))
    streamer.embeddings()
    last = events[-1:].drop_columns("timestamp").to_pylist()[0]
    streamer.explain(**last)
    streamer.similar(last.pop("dst"), last["dst_type"])
    recommending.MOST_SCORED_WHOLE = 0
    streamer.recommend(**last)
assert before
assert loaded() == before, sorted(loaded() - before)
"""


@pytest.mark.long
def test_no_kernel_is_left_to_compile_after_warming_up(model, tmp_path, pytestconfig):
    command = [sys.executable, "-c", PROGRAM, tmp_path, json.dumps(model)]
    subprocess.run(command, check=True, cwd=pytestconfig.rootpath, timeout=300)
