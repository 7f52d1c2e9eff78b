"""Rank sentences by how near their meaning is to a query's, with the registered MiniLM."""

import argparse
import sys

import numpy as np

import tvmflow

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUERY = "How do I make my model run faster?"
SENTENCES = ["The soup needs a little more salt.", "What can I do to speed up inference?"]
LONGEST = 128
LARGEST_DIFFERENCE = 1e-4


def tokenize(sentences):
    """Return the inputs for each sentence, just as long as it is."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.truncation, tokenizer.padding = Truncation(max_length=LONGEST), None
    return [
        {
            "input_ids": np.array([one.ids], np.int64),
            "attention_mask": np.array([one.attention_mask], np.int64),
            "token_type_ids": np.array([one.type_ids], np.int64),
        }
        for one in map(tokenizer.compile().encode, sentences)
    ]


def embed(run, requests):
    """Average the states of each sentence's tokens, and scale the result to length one."""
    sums = np.concatenate([run(tokens).sum(axis=1) for tokens in requests])
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def by_onnx_runtime():
    import onnxruntime
    from huggingface_hub import hf_hub_download

    session = onnxruntime.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    return lambda tokens: session.run(["last_hidden_state"], tokens)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default="minilm", help="a registered name, or a models:/ address")
    arguments = parser.parse_args()

    model = tvmflow.load_model(arguments.model)
    requests = tokenize([arguments.query, *arguments.sentences])
    embeddings = embed(lambda tokens: model(tokens)["last_hidden_state"], requests)

    print(f"Nearest to {arguments.query!r}, by {model.address}:")
    for score, sentence in sorted(zip(embeddings[1:] @ embeddings[0], arguments.sentences, strict=True))[
        ::-1
    ]:
        print(f"  {score:6.3f}  {sentence}")
    difference = np.abs(embeddings - embed(by_onnx_runtime(), requests)).max()
    print(f"The embeddings differ from ONNX Runtime's by at most {difference:.1e}.")
    return 0 if difference < LARGEST_DIFFERENCE else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except tvmflow.TvmflowError as error:
        sys.exit(f"Error: {error}")
