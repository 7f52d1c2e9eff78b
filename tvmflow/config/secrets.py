"""Keeps credentials out of whatever is printed or stored."""

import functools
import json
import os
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

MASK = "***"
ADDRESS_VARIABLES = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "RAY_ADDRESS")
"""`mlflow.set_tracking_uri` and `set_registry_uri` set the first two as well."""
SECRET_VARIABLES = ("MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")

# For addresses that are met in a text. Neither takes in a quote or a backslash, so JSON stays JSON.
_USER_INFO = re.compile(r'(?<=://)(?:[^/\s"\\:]+:[^\s"\\]*|[^/\s"\\]+)(?=@)')
_QUERY = re.compile(r'(://[^\s"\\?]*\?)(?!wait=[\d.]+(?![^\s"\\]))[^\s"\\]+')


class Address(NamedTuple):
    shown: str
    """Without its user, its password and its query. Any key of a query may name a credential."""
    secrets: frozenset[str] = frozenset()
    is_ambiguous: bool = False
    """Part of a password may have been taken for the host or the path, and any error may repeat it."""


@functools.lru_cache(maxsize=16)
def read_address(address: str) -> Address:
    scheme, separator, rest = address.partition("://")
    if not separator or not {"@", "?"} & set(rest):
        return Address(address)
    try:
        user_info, place, query = (_as_requests if scheme.lower() in ("http", "https") else _as_sql)(address)
        is_ambiguous = not place.startswith("/") and ("@" in place or bool(re.search(r"[?#].*@", rest)))
    except Exception:  # Each library has errors of its own.
        user_info, place, query, is_ambiguous = [], "", [], True
    if is_ambiguous:
        return Address(f"{scheme}://{MASK}", frozenset(filter(None, re.split("[:/?#@&=]", rest))), True)
    # A connection string for ODBC is one value, with keys of its own.
    values = [*user_info, *query, *(part.partition("=")[2] for each in query for part in each.split(";"))]
    shown = f"{scheme}://{f'{MASK}@' if user_info else ''}{place}{f'?{MASK}' if '?' in rest else ''}"
    return Address(shown, frozenset(filter(None, (*values, *map(unquote, values)))))


def _as_requests(address: str) -> tuple[list[str], str, list[str]]:
    from urllib3.util import parse_url

    url = parse_url(address)
    query = [value or key for key, value in parse_qsl(url.query or "", keep_blank_values=True)]
    return url.auth.split(":", 1) if url.auth else [], f"{url.netloc}{url.path or ''}", query


def _as_sql(address: str) -> tuple[list[str], str, list[str]]:
    from sqlalchemy.engine import make_url

    url = make_url(address)
    place = f"{url.host or ''}{f':{url.port}' if url.port else ''}/{url.database or ''}"
    query = [value for values in url.normalized_query.values() for value in values]
    return list(filter(None, (url.username, url.password))), place, query


def redact(text: str, *addresses: str) -> str:
    """Mask the credentials of every address in a text, which may be JSON."""
    if "://" not in text:
        return text
    for address in _known(addresses):
        shown = read_address(address).shown
        text = text.replace(address, shown).replace(_in_json(address), _in_json(shown))
    return _QUERY.sub(rf"\1{MASK}", _USER_INFO.sub(MASK, text))


def redact_error(text: str, *addresses: str) -> str:
    """As `redact`, for the words of another library, which may name a password apart from its address."""
    secrets = {secret for address in _known(addresses) for secret in read_address(address).secrets}
    secrets.update(filter(None, map(os.environ.get, SECRET_VARIABLES)))
    text = redact(text, *addresses)
    for secret in sorted(secrets, key=len, reverse=True):
        # A short one, such as a time-out of 10, is also part of other words and numbers.
        whole = r"(?<![\w.]){}(?!\w)" if len(secret) < 6 else "{}"
        text = re.sub(whole.format(re.escape(secret)), MASK, text)
    return text


def _known(addresses: tuple[str, ...]) -> Iterator[str]:
    return filter(None, (*addresses, *map(os.environ.get, ADDRESS_VARIABLES)))


def _in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
