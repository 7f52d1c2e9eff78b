import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tvmflow.config.secrets import redact


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at https://ann:p@ss@host:5000/x, twice", "at https://***@host:5000/x, twice"),
        ("postgresql+psycopg://ann:it's@db/mlflow", "postgresql+psycopg://***@db/mlflow"),
        ("mysql://db/mlflow?ssl=1&password=abc", "mysql://db/mlflow?ssl=1&password=***"),
        ("models:/net@champion", "models:/net@champion"),
        ("hf://owner/repo@main/model.onnx", "hf://owner/repo@main/model.onnx"),
        ("sqlite:////home/a@b/mlflow.db", "sqlite:////home/a@b/mlflow.db"),
    ],
)
def test_only_credentials_are_masked(text, expected):
    assert redact(text) == expected


@given(st.lists(st.lists(st.sampled_from(["a://", "@", "?token=", '"', "\\", "\n", "x", "/"])).map("".join)))
def test_masked_json_keeps_its_structure(texts):
    assert len(json.loads(redact(json.dumps(texts, separators=(",", ":"))))) == len(texts)
