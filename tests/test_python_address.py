import pytest

from tvmflow.python_address import python_address


@pytest.mark.parametrize(
    "file",
    [
        "k.py",
        "my kernels.py",
        r"C:\Users\me\k.py",
        "C:/me/k.py",
        "C:k.py",
        "/runs/10:30/k.py",
        "/a.py:b/k.py",
    ],
)
def test_a_path_may_hold_colons(file):
    assert python_address(f"{file}:make") == (file, "make")
    assert python_address(file) == python_address(f"{file}:") == (file, "")


@pytest.mark.parametrize(
    "text",
    ["descent", r"C:\net.onnx", "models:/net/1", "/a.py:b/net.onnx", r"C:\a.py\net.onnx", "k.pyc:f", ""],
)
def test_anything_else_is_no_address(text):
    assert python_address(text) is None
