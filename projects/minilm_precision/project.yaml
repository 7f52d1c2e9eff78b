# A trained sentence encoder, in the fastest mix of precisions that keeps its embeddings within the budget.
model: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
name: minilm
precision: auto
data: samples
error: embeddings.py:change
max_error: 5%
