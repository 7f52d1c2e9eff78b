"""Speed and error in lower precision, beside what each peer does by default.

    pip install -e '.[benchmark]' && pip uninstall -y openvino-telemetry
    python -m benchmarks.precision [PATTERN ...]

Each case is tuned with `--trials 0`. Every contender's error is against ONNX Runtime's float32 outputs for
the unquantised model, on samples that no contender was calibrated on. Run nothing else meanwhile.
"""

import argparse
import fnmatch
import functools
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

import tvmflow
from projects.minilm_precision.samples import passages
from tvmflow.compiler.accuracy.error import relative_error
from tvmflow.compiler.check.references import onnx_runtime
from tvmflow.compiler.measure.rounds import alternate, clocked
from tvmflow.domain.precision import percent
from tvmflow.models import zoo

sys.path.append(str(Path(__file__).parent))
from speed import Tuned, in_fresh_process, spread
from speed_contenders import open_vino
from trained import TRAINED, exported

MINILM = "Xenova/all-MiniLM-L6-v2"
MINILM_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
GIVEN, NEW = 32, 16
CASES = (
    "trained-resnet50 qdq",
    "minilm dynamic",
    "trained-resnet50 int8",
    "minilm int8",
    "yolov11n int8",
    "trained-resnet50 auto",
    "minilm auto",
    "distilbert auto",
)


def photographs(count, side, name, is_standardised):
    """Random crops of the photographs that come with scikit-image, which are public domain or CC0."""
    from skimage import data, transform

    random = np.random.default_rng(0)
    images = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket(), data.hubble_deep_field()]
    for number in range(count):
        image = images[number % len(images)]
        size = int(min(image.shape[:2]) * random.uniform(0.5, 1))
        top, left = (random.integers(extent - size + 1) for extent in image.shape[:2])
        crop = transform.resize(image[top : top + size, left : left + size], (side, side))
        crop = (crop - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225] if is_standardised else crop
        yield {name: crop.transpose(2, 0, 1)[None].astype("float32", order="C")}


def tokenized(texts, repository, names):
    """The peers take their inputs by position, so `names` are in the model's order."""
    from transformers import AutoTokenizer

    options = {"padding": "max_length", "max_length": 128, "truncation": True, "return_tensors": "np"}
    tokenizer = AutoTokenizer.from_pretrained(repository)
    return [{name: tokenizer([text], **options)[name] for name in names} for text in texts]


def source_and_samples(model, folder):
    count = GIVEN + NEW
    if model == "yolov11n":
        onnx.save(zoo.build(model), folder / "yolov11n.onnx")
        return folder / "yolov11n.onnx", list(photographs(count, 640, "images", False))
    if model == "trained-resnet50":
        return in_fresh_process(exported, model), list(photographs(count, 224, "pixel_values", True))
    texts = [str(text) for text in np.random.default_rng(0).permutation(passages(count))]
    if model == "minilm":
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(MINILM, "onnx/model.onnx")).resolve(), tokenized(
            texts, MINILM, MINILM_INPUTS
        )
    trained = TRAINED[model]
    return in_fresh_process(exported, model), tokenized(texts, trained.repository, trained.inputs)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self._left = iter(samples)

    def get_next(self):
        return next(self._left, None)


def quantise(source, form, samples, path):
    """As ONNX Runtime's guide advises for x86-64."""
    model = onnx.load(source)
    del model.graph.value_info[:]
    if form == "qdq":
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(model, path, Reader(samples), per_channel=True, activation_type=unsigned)
    else:
        quantization.quantize_dynamic(model, path, per_channel=True)


def compete(uris, source, file, samples, threads, seconds):
    """Return the rounds, and each contender's error."""
    runs = {
        name: functools.partial(lambda model, x: list(model(x).values()), tvmflow.load_model(uri))
        for name, uri in uris.items()
    }
    peers = {
        "ONNX Runtime": onnx_runtime(file, threads),
        "OpenVINO": open_vino(file, threads, None, samples[0]),
    }
    if file == source:
        peers["OpenVINO in float32"] = open_vino(file, threads, "f32", samples[0])
    runs |= {
        name: functools.partial(lambda run, x: run(list(x.values())), run) for name, run in peers.items()
    }
    reference = onnx_runtime(source, threads)
    expected = [reference(sample.values()) for sample in samples]
    errors = {
        name: relative_error(
            [([y.copy() for y in run(x)], wanted) for x, wanted in zip(samples, expected, strict=True)]
        )
        for name, run in runs.items()
    }
    timers = {name: clocked(functools.partial(run, samples[0])) for name, run in runs.items()}
    return alternate(timers, seconds), errors


def benchmark(model, kinds, options, folder):
    source, samples = source_and_samples(model, folder)
    data = folder / model
    data.mkdir()
    for number, sample in enumerate(samples[:GIVEN]):
        np.savez(data / f"{number:02}.npz", **sample)
    (link := folder / f"{model}-float32.onnx").symlink_to(source)
    common = ["--trials=0", f"--data={data}", f"--target={options.target}"]
    exact = Tuned(str(link), *common)
    environment = exact.state.start.environment
    for kind in kinds:
        file, precision = source, [f"--precision={kind}"]
        if kind in ("qdq", "dynamic"):
            file, precision = folder / f"{model}-{kind}.onnx", []
            in_fresh_process(quantise, source, kind, samples[:GIVEN], file)
        budget = [f"--max-error={options.max_error}"] if kind == "auto" else []
        run = Tuned(str(link if file == source else file), *common, *precision, *budget)
        uris = {"tvmflow": run.summary["model_uri"], "tvmflow in float32": exact.summary["model_uri"]}
        rounds, errors = in_fresh_process(
            compete, uris, source, file, samples[GIVEN:], environment.threads, options.seconds
        )
        print(f"\n{model} {kind} on {environment.device}, {environment.threads} threads")
        for name, error in errors.items():
            ratio = (
                "" if name == "tvmflow" else f"; tvmflow is {spread(rounds.quartiles('tvmflow', over=name))}"
            )
            print(f"  {name}: {1e3 * rounds.seconds(name):.1f} ms, error {percent(error)}{ratio}")
        told = "" if run.summary["error"] is None else f"reported {percent(run.summary['error'])}, and "
        print(
            f"  The run {told}took {run.seconds:.0f} s. That of float32 took {exact.seconds:.0f} s.",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"of {', '.join(CASES)}")
    parser.add_argument("--target", default="native", help="x86-64-v3 leaves tvmflow only AVX2")
    parser.add_argument("--max-error", default="1%", help="of auto")
    parser.add_argument("--seconds", type=float, default=10, help="of each case's alternating rounds")
    options = parser.parse_args()
    cases = [case.split() for case in CASES if any(fnmatch.fnmatch(case, each) for each in options.patterns)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{(folder / 'mlflow.db').as_posix()}"
        os.environ["TVMFLOW_HOME"] = str(folder / "home")
        os.chdir(folder)
        for model in dict.fromkeys(model for model, _ in cases):
            benchmark(model, [kind for own, kind in cases if own == model], options, folder)


if __name__ == "__main__":
    main()
