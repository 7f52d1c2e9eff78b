"""Run the model in this folder with TVM's runtime alone.

    python example.py [INPUTS.npz [OUTPUTS.npz]]

Without INPUTS.npz, which holds an array for each input by name, the inputs are zeros. Nothing here checks
the machine: it must have what manifest.json lists, or the library may crash.
"""

import json
import os
import re
import sys
from pathlib import Path

import numpy as np

folder = Path(__file__).parent
manifest = json.loads((folder / "manifest.json").read_text(encoding="utf-8"))
os.environ.setdefault("TVM_NUM_THREADS", str(min(manifest["threads"], os.cpu_count() or 1)))

import tvm  # noqa: E402
from tvm.runtime.vm import VirtualMachine  # noqa: E402

device = tvm.cpu() if manifest["kind"] == "llvm" else tvm.device(manifest["kind"])
machine = VirtualMachine(tvm.runtime.load_module(str(folder / manifest["library"])), device)

if len(sys.argv) > 1:
    given = np.load(sys.argv[1])
    arrays = [given[spec["name"]] for spec in manifest["inputs"]]
else:
    arrays = [np.zeros(spec["shape"], spec["dtype"]) for spec in manifest["inputs"]]
if manifest["weights"]:
    arrays += np.load(folder / manifest["weights"]).values()

machine.set_input("main", *(tvm.runtime.tensor(array, device) for array in arrays))
machine.invoke_stateful("main")
returned = machine.get_outputs("main")
tensors = returned if isinstance(returned, tuple) else [returned]
outputs = {spec["name"]: tensor.numpy() for spec, tensor in zip(manifest["outputs"], tensors, strict=True)}

# An output `y` whose size depends on the data is padded, and another, such as `y.shape[1]`, has its extent.
for name in list(outputs):
    if (length := re.fullmatch(r"(.*)\.shape\[(\d+)\]", name)) and length[1] in outputs:
        outputs[length[1]] = outputs[length[1]].take(range(int(outputs.pop(name))), int(length[2]))

for name, array in outputs.items():
    print(name, array.dtype, array.shape, array.ravel()[:5])
if len(sys.argv) > 2:
    np.savez(sys.argv[2], **outputs)
