model: conv_pool.py:handwritten
target: nvidia/geforce-rtx-3090
measure: none
