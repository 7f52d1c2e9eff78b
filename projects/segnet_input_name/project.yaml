model: segnet
input: input0=1x3x48x48
time: 30s
