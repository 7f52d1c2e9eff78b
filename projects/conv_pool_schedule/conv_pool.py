"""A 3x3 convolution of a 10x10 input, fused into a 2x2 max pool with stride 1."""

from tvm import s_tir, te


def kernel() -> list[te.Tensor]:
    image = te.placeholder((10, 10), name="image")
    weights = te.placeholder((3, 3), name="weights")
    ky, kx = te.reduce_axis((0, 3), "ky"), te.reduce_axis((0, 3), "kx")
    conv = te.compute(
        (8, 8), lambda y, x: te.sum(image[y + ky, x + kx] * weights[ky, kx], axis=[ky, kx]), name="conv"
    )
    py, px = te.reduce_axis((0, 2), "py"), te.reduce_axis((0, 2), "px")
    pool = te.compute((7, 7), lambda y, x: te.max(conv[y + py, x + px], axis=[py, px]), name="pool")
    return [image, weights, pool]


def handwritten() -> s_tir.Schedule:
    """Fuse the stages, then bind both to blocks and threads. The second binding is the mistake."""
    schedule = s_tir.Schedule(te.create_prim_func(kernel()))
    conv, pool = schedule.get_sblock("conv"), schedule.get_sblock("pool")
    pool_y, pool_x, *_ = schedule.get_loops(pool)
    schedule.compute_at(conv, pool_x)
    schedule.bind(pool_y, "blockIdx.x")
    schedule.bind(pool_x, "threadIdx.x")
    _, _, conv_y, conv_x, *_ = schedule.get_loops(conv)
    schedule.bind(conv_y, "blockIdx.x")
    schedule.bind(conv_x, "threadIdx.x")
    return schedule
