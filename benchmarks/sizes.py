"""Versions with many shapes or with parts, against ONNX Runtime on the same requests.

    python -m benchmarks.sizes [minilm] [detector] [voice]

Each is tuned with `--trials 0`. No request is padded for either side. Run nothing else meanwhile.
"""

import argparse
import functools
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

import tvmflow
from tvmflow.compiler.check.references import plain_onnx_runtime
from tvmflow.compiler.measure.rounds import alternate, clocked
from tvmflow.models import zoo

sys.path.append(str(Path(__file__).parent))
from speed import Tuned, in_fresh_process

MINILM = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
VOICE = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
LENGTHS, BATCHES = (4, 7, 11, 17, 26, 37, 55, 83, 128), (1, 3, 8, 32)
SUPPRESSION = """
<ir_version: 8, opset_import: ["": 17]>
last_step (float[1,84,8400] output0) => (int64[kept,3] kept, float[kept,4] boxes)
<int64[2] parts = {4, 80}, int64[1] most = {4}, float[1] overlap = {0.5}, float[1] least = {0.5},
 int64 zero = {0}, int64 two = {2}> {
    turned, scores = Split<axis = 1>(output0, parts)
    all_boxes = Transpose<perm = [0, 2, 1]>(turned)
    kept = NonMaxSuppression<center_point_box = 1>(all_boxes, scores, most, overlap, least)
    places = Gather<axis = 1>(kept, two)
    of_image = Gather(all_boxes, zero)
    boxes = Gather(of_image, places)
}"""


def compete(uri, source, requests, seconds):
    """Return the speed-up on each request, with both times."""
    model, results = tvmflow.load_model(uri), []
    peer = plain_onnx_runtime(source, model.threads)
    for request in requests:
        calls = {"ours": functools.partial(model, request), "peer": functools.partial(peer, request.values())}
        rounds = alternate({name: clocked(call) for name, call in calls.items()}, seconds)
        results.append((rounds.speedup("ours", "peer").ratio, rounds.seconds("ours"), rounds.seconds("peer")))
    return results


def link_to(source, name):
    Path(name).symlink_to(Path(source).resolve())
    return Path(name).absolute()


def megabytes(run):
    import mlflow

    return mlflow.models.Model.load(run.summary["model_uri"]).model_size_bytes / 1e6


def minilm(seconds):
    source = link_to(hf_hub_download(*MINILM), "sentences.onnx")
    run = Tuned(str(source), "--trials=0", "--axis=sequence_length=1..128", "--axis=batch_size=1..32")
    one = Tuned(str(source), "--trials=0", "--input=input_ids=1x128")
    shapes, random = [(rows, length) for rows in BATCHES for length in LENGTHS], np.random.default_rng(0)
    requests = [
        {
            "input_ids": random.integers(1000, 30000, shape),
            "attention_mask": np.ones(shape, "int64"),
            "token_type_ids": np.zeros(shape, "int64"),
        }
        for shape in shapes
    ]
    ratios = [
        each[0] for each in in_fresh_process(compete, run.summary["model_uri"], source, requests, seconds)
    ]
    print(f"MiniLM on {run.state.start.environment.device}\nTokens", *(f"{n:5}" for n in LENGTHS))
    for rows, row in zip(BATCHES, np.reshape(ratios, (len(BATCHES), -1)), strict=True):
        print(f"{rows:6}", *(f"{ratio:5.2f}" for ratio in row))
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")
    print(
        f"{len(run.state.library.entries)} entries took {run.seconds:.0f} s, {run.peak_bytes / 1e9:.1f} GB "
        f"while tuning and {megabytes(run):.0f} MB stored. One shape took {one.seconds:.0f} s and "
        f"{megabytes(one):.0f} MB."
    )


def detector(seconds):
    plain, last = zoo.build("yolov11n"), onnx.parser.parse_model(SUPPRESSION)
    last.ir_version, last.opset_import[0].version = plain.ir_version, plain.opset_import[0].version
    onnx.save(plain, "plain.onnx")
    onnx.save(onnx.compose.merge_models(plain, last, [("output0", "output0")], prefix2="last/"), "nms.onnx")
    request = {"images": np.random.default_rng(0).random((1, 3, 640, 640), "float32")}
    for file in map(Path, ("plain.onnx", "nms.onnx")):
        run = Tuned(str(file), "--trials=0")
        ((ratio, ours, peer),) = in_fresh_process(
            compete, run.summary["model_uri"], file, [request], 8 * seconds
        )
        share = run.summary["onnx_runtime_share"] or 0
        print(
            f"{file.stem}: {ratio:.2f}, {1e3 * ours:.1f} against {1e3 * peer:.1f} ms, {share:.1%} in ONNX "
            "Runtime"
        )


def phonemes(count):
    return {
        "input": np.random.default_rng(count).integers(1, 130, (1, count)),
        "input_lengths": np.array([count]),
        "scales": np.array([0.667, 1, 0.8], "float32"),
    }


def voice(seconds):
    source = link_to(hf_hub_download(*VOICE), "voice.onnx")
    np.savez("phonemes.npz", **phonemes(60))
    run = Tuned(str(source), "--trials=0", "--axis=phonemes=1..128", "--data=phonemes.npz")
    counts = (12, 45, 110)
    timed = in_fresh_process(
        compete, run.summary["model_uri"], source, list(map(phonemes, counts)), 4 * seconds
    )
    print(
        f"The voice took {run.seconds:.0f} s, and spends {run.summary['onnx_runtime_share']:.0%} in ONNX "
        "Runtime."
    )
    for count, (ratio, ours, peer) in zip(counts, timed, strict=True):
        print(f"  {count} phonemes: {ratio:.2f}, {1e3 * ours:.0f} against {1e3 * peer:.0f} ms")


def main():
    cases = {case.__name__: case for case in (minilm, detector, voice)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    parser.add_argument("--seconds", type=float, default=1, help="of each request's alternating rounds")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{Path(folder, 'mlflow.db').as_posix()}"
        os.environ["TVMFLOW_HOME"] = str(Path(folder, "home"))
        os.chdir(folder)
        for name in options.cases:
            cases[name](options.seconds)


if __name__ == "__main__":
    main()
