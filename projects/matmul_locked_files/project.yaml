model: matmul_add
time: 1m
