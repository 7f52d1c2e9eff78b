format_version: 1
model: net.onnx
name: net
input:
  x: 1x4
target: x86-64-v2
space: stock
trials: 0
threads: 1
register: true
sweep:
  seed: [0, 1]
