model: segnet
reuse: false
