"""Save real text as samples. It is the reference manual that comes with Python, under the PSF's licence."""

import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
COUNT, LENGTH = 48, 128


def passages(count):
    paragraphs = (" ".join(each.split()) for text in topics.values() for each in text.split("\n\n"))
    prose = sorted({each for each in paragraphs if len(each) > 80 and re.fullmatch(r"[A-Z][^>=]*\.", each)})
    return [prose[number * len(prose) // count] for number in range(count)]


def tokenize(texts):
    from huggingface_hub import hf_hub_download
    from tokenizers import Padding, Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.truncation, tokenizer.padding = Truncation(max_length=LENGTH), Padding(length=LENGTH)
    for one in map(tokenizer.compile().encode, texts):
        parts = {"input_ids": one.ids, "attention_mask": one.attention_mask, "token_type_ids": one.type_ids}
        yield {name: np.array([values], np.int64) for name, values in parts.items()}


if __name__ == "__main__":
    folder = Path(__file__).with_name("samples")
    folder.mkdir(exist_ok=True)
    for number, sample in enumerate(tokenize(passages(COUNT))):
        np.savez(folder / f"{number:02}.npz", **sample)
    print(f"Saved {COUNT} samples in {folder}.")
