import pytest
from hypothesis import given
from hypothesis import strategies as st

from tvmflow.config.device_address import DEFAULT_WAIT, parse_address
from tvmflow.config.merge import settings_from
from tvmflow.domain.device_jobs import DeviceAddress
from tvmflow.errors import InputError


def settings(measure, **options):
    return settings_from({"model": "net", "measure": measure, **options})


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("rpc://lab.example:9190/pi-5", ("lab.example", 9190, "pi-5", DEFAULT_WAIT)),
        (" RPC://[::1]:1/Orin_64/?wait=1m40s ", ("::1", 1, "Orin_64", 100)),
        ("rpc://ann:p@ss/w?rd@lab:9190/pi?token=abc&wait=0", ("lab", 9190, "pi", 0)),
    ],
)
def test_an_address_is_read_as_people_type_it(typed, expected):
    assert parse_address(settings(typed).measure) == DeviceAddress(*expected)


@pytest.mark.parametrize(
    "typed",
    [
        "rpc",
        "rpc://lab/pi",
        "rpc://lab:9190",
        "rpc://lab:70000/pi",
        "rpc://lab:9190/pi -timeout=1",
        "rpc://lab:9190/pi?wiat=1m",
        "rpc://lab:9190/pi?wait=1m&wait=2m",
        "tcp://lab:9190/pi",
        "lab:9190/pi",
    ],
)
def test_a_malformed_address_is_refused_with_the_right_form(typed):
    with pytest.raises(InputError, match="--measure must be written rpc://HOST:PORT/KEY"):
        settings(typed)


@given(
    st.sampled_from(["rpc://", "rcp://", "rpc:/", ""]),
    st.lists(st.sampled_from(["hunter2", "@", "/", ":", "?", "#", " ", '"', "%40"])).map("".join),
    st.sampled_from(["lab:9190/pi", "lab/pi", "lab:9190/pi?token=hunter2", "lab:9190/pi?auth=hunter2"]),
)
def test_a_password_is_neither_kept_nor_repeated(scheme, password, rest):
    try:
        said = settings(f"{scheme}ann:{password}@{rest}").model_dump_json()
    except InputError as error:
        said = str(error)
    assert "hunter2" not in said


def test_threads_are_left_to_the_device_unless_given():
    assert settings("rpc://lab:9190/pi").threads is None
    assert settings("rpc://lab:9190/pi", threads=3).threads == 3
