"""Keeps credentials out of whatever is printed or stored."""

import re

# Neither pattern takes in a double quote or a backslash, so redacted JSON is still JSON.
_USER_INFO = re.compile(r'(?<=://)[^/\s"\\]+(?=@)')
_QUERY_SECRET = re.compile(
    r"""([?&;][\w-]*(?:password|passwd|pwd|token|secret|signature|sig|key|credential)=)[^&;\s"'\\]+""",
    re.IGNORECASE,
)


def redact(text: str) -> str:
    """Mask the user, password and tokens of every address in the text."""
    if "://" not in text:
        return text
    return _QUERY_SECRET.sub(r"\1***", _USER_INFO.sub("***", text))
