"""Run the model in this folder. It needs only what requirements.txt lists.

    python example.py [INPUTS.npz [OUTPUTS.npz]]

Without INPUTS.npz, which holds an array for each input by name, the inputs are zeros. The loader beside
this file checks the machine and the model's files before it runs any of the library.
"""

import importlib
import sys
from pathlib import Path

import numpy as np

folder = Path(__file__).resolve().parent
sys.path.insert(0, str(folder))
runtime = importlib.import_module("tvmflow_runtime")

try:
    model = runtime.load(folder)
    if len(sys.argv) > 1:
        names = {*(spec.name for spec in model.inputs), *model.manifest.constant_inputs}
        inputs = {name: array for name, array in np.load(sys.argv[1]).items() if name in names}
    else:
        entry = model.manifest.entries[0]
        inputs = {
            spec.name: np.full(spec.shape, entry.values.get(spec.name, 0), spec.dtype)
            for spec in entry.inputs
        }
    outputs = model(inputs)
except (runtime.IncompatibleModelError, runtime.CallError) as error:
    sys.exit(f"Error: {error}")

for name, array in outputs.items():
    print(name, array.dtype, array.shape, array.ravel()[:5])
if len(sys.argv) > 2:
    np.savez(sys.argv[2], **outputs)
