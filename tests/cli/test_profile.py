import json
from pathlib import Path

from tensorflow.tsl.profiler.protobuf import xplane_pb2

from pc_adv.backend.profiling import read_trace
from pc_adv.experiments.overhead import PAPER
from pc_adv.pooling.registry import PAPER_POOLINGS
from tests.helpers import process


def test_the_figures_of_a_made_up_trace():
    trace = xplane_pb2.XSpace()
    plane = trace.planes.add(name="/host:CPU")
    plane.stat_metadata[1].name, plane.stat_metadata[2].name = "allocator_name", "bytes_allocated"
    line = plane.lines.add()

    def add(name, milliseconds=0, kind="", in_use=0):
        number = len(line.events)
        plane.event_metadata[number].name, plane.event_metadata[number].display_name = name, kind
        event = line.events.add(metadata_id=number, duration_ps=milliseconds * 10**9)
        event.stats.add(metadata_id=1, str_value="cpu")
        event.stats.add(metadata_id=2, int64_value=in_use)

    for milliseconds in (4, 90, 5):
        add("inference", milliseconds)
    add("dense:_MklMatMul", 2, "_MklMatMul")
    add("other:MatMul", 1, "MatMul")
    add("pool:Max", 1, "Max")
    add("MemoryAllocation", in_use=9_000_000)
    add("MemoryDeallocation", in_use=7_000_000)
    found = read_trace(trace, weight_bytes=500_000)
    assert (found.inference_ms, found.memory_mb) == (5, 2.5)
    assert found.operations == [{"name": "MatMul", "share": 0.75}, {"name": "Max", "share": 0.25}]


def test_the_table_has_every_pooling_from_a_real_trace():
    finished = process("-m", "pc_adv", "profile", "--points", 64, "--steps", 2, "--json")
    assert (finished.returncode, finished.stderr) == (0, "")
    rows = {row["pooling"]: row for row in json.loads(finished.stdout)["rows"]}
    assert rows.keys() == set(PAPER_POOLINGS) == PAPER.keys()
    assert rows["max"]["parameters"] == rows["max"]["paper"]["parameters"] == 815_336
    widest_map = 8 * 64 * 1024 * 4 / 1e6
    beside_weights = rows["max"]["memory_mb"] - 815_336 * 4 / 1e6
    assert widest_map <= beside_weights < 4 * widest_map  # Kernels add scratch space, which varies by processor.
    assert "TopKV2" in [operation["name"] for operation in rows["median"]["operations"]]
    assert len(list(Path("runs/profile").glob("*/plugins/profile/*/*.xplane.pb"))) == 9
