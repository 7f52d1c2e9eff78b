"""What a GPU schedule asks of a device, as OpenCL: its source, its buffers and its launches."""

import math
from dataclasses import dataclass, field

import numpy as np
import tvm
from tvm import tirx
from tvm.target import Target

from tvmflow.compiler.expressions import substitute

LIMITS = ("max_threads_per_block", "max_shared_memory_per_block")


@dataclass
class Program:
    source: str
    buffers: list
    """The kernel's arguments, and then the memory that it allocates for itself."""
    launches: list = field(default_factory=list)
    """Each kernel's name, its arguments, its grid and its block. A plain int is a buffer's number."""


def program_of(module, target, arrays):
    """Take a module that was scheduled for any GPU. Only its code generator is replaced."""
    limits = {name: int(target.attrs[name]) for name in LIMITS}
    opencl = Target({"kind": "opencl", "max_num_threads": limits[LIMITS[0]]} | limits, host="llvm")
    watcher = _Watcher()
    with opencl, tvm.transform.PassContext(instruments=[watcher]):
        built = tvm.tirx.build(module, opencl)
    program = Program(built.imports[0].inspect_source() if built.imports else "", [a.copy() for a in arrays])
    _Host(watcher.module, program).run()
    return program


@tvm.instrument.pass_instrument
class _Watcher:
    def run_before_pass(self, module, info):
        if info.name.endswith("MakePackedAPI"):
            self.module = module.clone()


class _Host:
    """Follows the host's code. A sort, for one, launches its kernels in a loop."""

    def __init__(self, module, program):
        self.module, self.program = module, program
        self.buffers, self.values = {}, {}

    def run(self):
        main = self.module["main"]
        self.buffers = {buffer: number for number, buffer in enumerate(main.params)}
        offsets = (buffer.elem_offset for buffer in main.params)
        self.values = {each: tirx.const(0, each.ty.dtype) for each in offsets if isinstance(each, tirx.Var)}
        self.follow(main.body)

    def follow(self, node):
        if isinstance(node, tirx.SeqStmt):
            for each in node.seq:
                self.follow(each)
        elif isinstance(node, tirx.AttrStmt):
            self.follow(node.body)
        elif isinstance(node, tirx.For):
            first = self.value(node.min).value
            for step in range(first, first + self.value(node.extent).value):
                self.values[node.loop_var] = tirx.const(step, node.loop_var.ty.dtype)
                self.follow(node.body)
        elif isinstance(node, tirx.IfThenElse):
            if branch := node.then_case if self.value(node.condition).value else node.else_case:
                self.follow(branch)
        elif isinstance(node, tirx.Bind):
            self.values[node.var] = self.value(node.value)
        elif isinstance(node, tirx.AllocBuffer):
            self.buffers[node.buffer] = len(self.program.buffers)
            size = math.prod(self.value(extent).value for extent in node.buffer.shape)
            # All bits set make a NaN, so a read of what no kernel has written shows in the result.
            self.program.buffers.append(
                np.full(size * tvm.DataType(str(node.buffer.dtype)).itemsize, 255, "uint8")
            )
        elif isinstance(node, tirx.DeclBuffer):
            self.buffers[node.buffer] = self.buffer(node.data)
        elif isinstance(node, tirx.Evaluate):
            self.launch(node.value)
        else:
            raise NotImplementedError(f"The host's code has {node}")

    def value(self, expression):
        return tvm.sym.Analyzer().simplify(substitute(expression, self.values))

    def buffer(self, pointer):
        return self.buffers[pointer.args[0] if hasattr(pointer, "args") else pointer]

    def launch(self, call):
        if not hasattr(call, "args"):
            return
        name, *operands = call.args
        kernel = self.module[name.value]
        count, tags = len(kernel.params), map(str, kernel.attrs["tirx.kernel_launch_params"])
        extents = {tag: self.value(n).value for tag, n in zip(tags, operands[count:], strict=True)}
        arguments = [
            np.dtype(str(each.ty.dtype)).type(self.value(each).value)
            if hasattr(each.ty, "dtype")
            else self.buffer(each)
            for each in operands[:count]
        ]
        grid, block = (
            [extents.get(f"{kind}Idx.{axis}", 1) for axis in "xyz"] for kind in ("block", "thread")
        )
        self.program.launches.append((name.value, arguments, grid, block))
