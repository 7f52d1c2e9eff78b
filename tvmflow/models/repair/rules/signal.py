"""Fourier transforms, as products with their matrices."""

import numpy as np

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.registry import LACKING, Rewritten, rule
from tvmflow.models.repair.tensor import Refusal, Tensor

LONGEST_TRANSFORM = 8192


def _transform(x: Tensor, length: int, onesided: bool, inverse: bool) -> Tensor:
    """Along the second last axis. The last has the real and, if there is one, the imaginary part."""
    if length > LONGEST_TRANSFORM:
        raise Refusal(f"transforms more than {LONGEST_TRANSFORM} points. Compute it outside the model.")
    *batch, points, parts = x.shape
    # The transform is linear, so its matrix is what it makes of each unit input.
    units = np.eye(points)[:, None, :] * np.array([1, 1j])[:parts, None]
    if inverse and onesided:
        matrix = np.fft.irfft(units, length)[..., None]
    else:
        spectrum = np.fft.ifft(units, length) if inverse else np.fft.fft(units, length)
        spectrum = spectrum[..., : length // 2 + 1] if onesided else spectrum
        matrix = np.stack([spectrum.real, spectrum.imag], axis=-1)
    flat = np.where(np.abs(matrix) < 1e-12, 0, matrix).reshape(points * parts, -1)
    product = x.reshape(-1, points * parts) @ flat
    if not (is_read := flat.any(axis=0)).all():  # Some parts are 0 for any signal, an infinite one too.
        product = product.where(np.asarray(is_read), 0)
    return product.reshape(*batch, *matrix.shape[2:])


@rule("DFT", note=LACKING)
def fourier_transform(node: Node) -> Rewritten:
    x, axis = node.x, node.x.axis((node.ints(2) or [-2])[0])
    is_from_half = node["inverse"] and node["onesided"]
    (length,) = node.ints(1) or [2 * (x.shape[axis] - 1) if is_from_half else x.shape[axis]]
    order = list(range(x.rank))
    order[axis], order[-2] = order[-2], order[axis]
    x = x.transpose(*order).slice(-2, 0, min(length, x.shape[axis]))
    return _transform(x, length, node["onesided"], node["inverse"]).transpose(*order)


@rule("STFT", note=LACKING)
def short_time_transform(node: Node) -> Rewritten:
    signal, (step,), window = node.x, node.ints(1), node.optional(2)
    signal = signal if signal.rank == 3 else signal.unsqueeze(2)
    (length,) = node.ints(3) or [signal.shape[1] if window is None else window.size]
    frames = signal.take(1, np.arange(0, signal.shape[1] - length + 1, step)[:, None] + np.arange(length))
    frames = frames if window is None else frames * window.unsqueeze(1)
    return _transform(frames, length, node["onesided"], inverse=False)
