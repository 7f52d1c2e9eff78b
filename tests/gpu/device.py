"""Run pickled programs on the first OpenCL device, and pickle their buffers. It needs no TVM.

python device.py PROGRAMS RESULTS
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pyopencl as cl


def run(context, queue, source, buffers, launches):
    flags = cl.mem_flags.COPY_HOST_PTR
    placed = [cl.Buffer(context, flags, hostbuf=each if each.size else np.zeros(1)) for each in buffers]
    kernels = cl.Program(context, source).build(["-w"]).all_kernels() if launches else []
    kernels = {kernel.function_name: kernel for kernel in kernels}
    for name, arguments, grid, block in launches:
        values = (placed[each] if type(each) is int else each for each in arguments)
        if all(grid):
            kernels[name](queue, tuple(np.multiply(grid, block)), tuple(block), *values)
    for array, buffer in zip(buffers, placed, strict=True):
        if array.size:
            cl.enqueue_copy(queue, array, buffer)
    return buffers


def main():
    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue, results = cl.CommandQueue(context), []
    for number, program in enumerate(pickle.loads(Path(sys.argv[1]).read_bytes())):
        print(f"Program {number}", file=sys.stderr, flush=True)
        results.append(run(context, queue, **program))
    Path(sys.argv[2]).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main()
