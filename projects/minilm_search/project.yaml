# A trained sentence encoder from the Hugging Face hub, for up to 32 sentences of up to 128 tokens.
model: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
name: minilm
axis:
  sequence_length: 1..128
  batch_size: 1..32
