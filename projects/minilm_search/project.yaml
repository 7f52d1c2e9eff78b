# A trained sentence encoder from the Hugging Face hub, compiled for one sentence of up to 128 tokens.
model: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
name: minilm
input:
  input_ids: 1x128
  attention_mask: 1x128
  token_type_ids: 1x128
