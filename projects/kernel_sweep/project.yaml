model: gelu.py:dense_gelu
reference: gelu.py:in_numpy
trials: 8
sweep:
  arg:
    size: [128, 256]
    tile: [4, 16]
