"""ONNX graphs with parts for ONNX Runtime, which both the repairs and the workers handle.

`steps` takes a prepared model apart at those parts, and `pinning` makes a model's random numbers repeat.
"""
