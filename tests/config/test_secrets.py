import json
import logging
import socket
import traceback
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tvmflow.config.secrets import redact, redact_error
from tvmflow.errors import MachineError
from tvmflow.tracking import links, store

PASSWORDS = st.lists(st.sampled_from(["hunter2", "12", *'@/:?#&=" \\%;']), min_size=1).map(
    lambda parts: f"{''.join(parts)}hunter2"
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at https://ann:p@ss@host:5000/x, twice", "at https://***@host:5000/x, twice"),
        ("postgresql+psycopg://ann:it's/so@db/mlflow", "postgresql+psycopg://***@db/mlflow"),
        ("mysql://db/mlflow?ssl=1&anything=abc", "mysql://db/mlflow?***"),
        ("rpc://lab:9190/pi?wait=60", "rpc://lab:9190/pi?wait=60"),
        ("models:/net@champion", "models:/net@champion"),
        ("hf://owner/repo@main/model.onnx", "hf://owner/repo@main/model.onnx"),
        ("sqlite:////home/a@b/mlflow.db", "sqlite:////home/a@b/mlflow.db"),
    ],
)
def test_only_credentials_are_masked(text, expected):
    assert redact(text) == expected


@given(
    st.sampled_from(["http", "postgresql+psycopg2", "mysql"]),
    st.sampled_from(["ann:{}@db:5000/x", "db:5000/x?jwt={}", "ann:pw@db/x?a=1&auth={}", "db/x?a={}"]),
    PASSWORDS,
    st.booleans(),
)
def test_no_part_of_a_stores_password_is_left(scheme, form, password, is_quoted):
    address = f"{scheme}://{form.format(quote(password, safe='') if is_quoted else password)}"
    assert "hunter2" not in redact(f"Can't reach {address} now.", address)
    assert "hunter2" not in json.loads(redact(json.dumps([address], ensure_ascii=False), address))[0]


def test_a_password_is_masked_where_a_driver_names_it_alone(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "mssql+pyodbc:///?odbc_connect=UID%3Dann%3BPWD%3Dhunter2&t=10")
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "letmein")
    assert redact_error("Error 1045: 'hunter2' or letmein") == "Error 1045: '***' or ***"


@pytest.mark.parametrize(
    "form",
    [
        "http://ann:hun ter2@{}",
        'http://ann:hun"ter2@{}',
        "http://ann:hun/ter2@{}",
        "http://{}/?jwt=hunter2",
        'postgresql+psycopg2://ann:h/u"n ter2@{}/mlflow',
        "postgresql+psycopg2://{}/mlflow?auth=hunter2",
        "unknown://ann:hun/ter2@{}/mlflow?odbc_connect=hunter2",
    ],
)
def test_a_store_that_fails_never_shows_its_password(form, monkeypatch):
    logged = []
    listener = logging.Handler()
    listener.emit = lambda record: logged.append(listener.format(record))
    monkeypatch.setattr(logging.getLogger("mlflow"), "handlers", [listener])
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)
    monkeypatch.setattr("mlflow.store.db.utils.MAX_RETRY_COUNT", 2)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", form.format(f"127.0.0.1:{deaf.getsockname()[1]}"))
        with pytest.raises(MachineError) as raised:
            store.check_store()
        shown = [
            *traceback.format_exception(raised.value),
            links.run_link("0"),
            links.viewer_command(),
            *logged,
        ]
    assert "ter2" not in repr(shown)


@given(st.lists(st.lists(st.sampled_from(["a://", "@", "?token=", '"', "\\", "\n", "x", "/"])).map("".join)))
def test_masked_json_keeps_its_structure(texts):
    assert len(json.loads(redact(json.dumps(texts, separators=(",", ":"))))) == len(texts)
