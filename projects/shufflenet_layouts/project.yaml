model: shufflenetv2
layout: auto
time: 1m
