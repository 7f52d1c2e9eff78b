"""`rpc://HOST:PORT/KEY`, the address of the devices under one key of an RPC tracker."""

import re
from urllib.parse import parse_qsl

from tvmflow.config import values
from tvmflow.domain.device_jobs import DeviceAddress
from tvmflow.errors import InputError, did_you_mean

SCHEME = "rpc://"
DEFAULT_WAIT = 300.0

_ADDRESS = re.compile(
    r"(?:\[(?P<bracketed>[0-9A-Fa-f:.]+)\]|(?P<host>[\w-]{1,63}(?:\.[\w-]{1,63})*\.?)):(?P<port>\d{1,5})"
    r"/(?P<key>[\w.:+-]+)/?(?:\?(?P<query>.*))?",
    re.ASCII,
)
# No message repeats the address, which may hold a password.
_FORM = "must be written rpc://HOST:PORT/KEY, as in rpc://127.0.0.1:9190/board"


def is_remote(measure: str) -> bool:
    return measure.lower().startswith(SCHEME)


def without_credentials(typed: str) -> str:
    """Check an address, and drop its user, password and tokens. RPC has no use for them."""
    address = parse_address(typed)
    wait = "" if address.wait == DEFAULT_WAIT else f"?wait={address.wait:.3f}".rstrip("0").rstrip(".")
    return f"{SCHEME}{address.tracker}/{address.key}{wait}"


def parse_address(text: str) -> DeviceAddress:
    found = _ADDRESS.fullmatch(text[len(SCHEME) :].rpartition("@")[2])
    if not is_remote(text) or not found or not 0 < int(found["port"]) < 2**16:
        raise InputError(f"{_FORM}. A key has letters, digits and . : + - _ only.")
    # Any other key is taken for a token, which RPC has no use for.
    query = [(name, value) for name, value in parse_qsl(found["query"] or "") if did_you_mean(name, ["wait"])]
    if [name for name, _ in query] not in ([], ["wait"]):
        raise InputError(f"{_FORM}. One wait may follow the key, as in ?wait=10m.")
    wait = values.duration(query[0][1]) if query else DEFAULT_WAIT
    return DeviceAddress(found["bracketed"] or found["host"], int(found["port"]), found["key"], wait)
