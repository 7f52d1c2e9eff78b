model: yolov11n
target: nvidia/jetson-agx-orin-64gb
space: stock
measure: none
