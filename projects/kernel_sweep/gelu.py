"""A dense layer with GELU, as a kernel with a hand-written schedule, and the same in numpy."""

import numpy as np
from tvm import s_tir, te


def dense_gelu(size=128, tile=8, cubic=0.044715):
    x, w = te.placeholder((size, size), name="x"), te.placeholder((size, size), name="w")
    k = te.reduce_axis((0, size), "k")
    sums = te.compute((size, size), lambda i, j: te.sum(x[i, k] * w[k, j], axis=k), name="sums")

    def gelu(i, j):
        value = sums[i, j] / size**0.5
        return 0.5 * value * (1 + te.tanh(0.7978845608 * (value + cubic * value * value * value)))

    schedule = s_tir.Schedule(te.create_prim_func([x, w, te.compute((size, size), gelu, name="y")]))
    rows, columns, depth = schedule.get_loops(schedule.get_sblock("sums"))
    tiles, lanes = schedule.split(columns, [None, tile])
    schedule.reorder(rows, tiles, depth, lanes)
    schedule.vectorize(lanes)
    schedule.parallel(rows)
    return schedule


def in_numpy(x, w, size=128):
    value = x.astype("float64") @ w / size**0.5
    return 0.5 * value * (1 + np.tanh(np.sqrt(2 / np.pi) * (value + 0.044715 * value**3)))
