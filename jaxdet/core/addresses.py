"""Network addresses without their secrets, and the certificates that verify them."""

import re
import ssl
import zlib

_URL = re.compile(r"\b[a-zA-Z][\w+.-]*://\S+")
# Everything from the query, the fragment or a credential parameter in the path is dropped.
_PRIVATE_TAIL = re.compile(
    r"[?#;]|(?:pass|pw|psw|token|key|secret|auth|sig|cred|session)[a-z]*=", re.IGNORECASE
)
_DOTTED_HOST = r"(?:[\w-]+(?:\.[\w-]+)+|localhost|\[[\da-fA-F:]+\])(?::\d+)?"
_UNAMBIGUOUS_HEAD = re.compile(rf"(?:(?:[^/@]*@)?{_DOTTED_HOST}|[\w-]+(?::\d+(?=/))?)(?:/[^@:]*)?")
_ACCESS_TOKEN = re.compile(r"(?<=/)(?=[\w-]*[a-zA-Z])(?=[\w-]*\d)[\w-]*[a-zA-Z\d]{16}[\w-]*")


def redact_address(address: str) -> str:
    """Return `address` without its user, password, query, or access tokens in its path.

    Passwords are often typed unescaped, so an `@` after a `?` may end a password or be part of a
    query. Unless the text before the `?` is clearly a host and a path, none of it is shown.
    """
    match = re.fullmatch(r"(?s)([a-zA-Z][\w+.-]*:/+)?(.*)", address)
    assert match is not None
    scheme = match[1] or ""
    head = match[2]
    if tail_match := _PRIVATE_TAIL.search(head):
        tail = head[tail_match.start() :]
        head = head[: tail_match.start()]
        is_parameter = re.match(r"[?;]?[\w.-]+=", tail)
        if "@" in tail and not (is_parameter and _UNAMBIGUOUS_HEAD.fullmatch(head)):
            return f"{scheme}redacted"
    return scheme + _ACCESS_TOKEN.sub(_abbreviate_token, head.rpartition("@")[2])


def redact_addresses(text: str) -> str:
    """Apply `redact_address` to every URL in `text`."""
    return _URL.sub(lambda match: redact_address(match[0]), text)


def get_ca_file() -> str:
    """Return the path of the system's CA certificates, which `SSL_CERT_FILE` overrides."""
    import certifi

    return ssl.get_default_verify_paths().cafile or certifi.where()


def _abbreviate_token(match: re.Match[str]) -> str:
    """Replace a token with 16 checksum bits, which distinguish cameras and cannot be inverted."""
    return f"redacted-{zlib.crc32(match[0].encode()) & 0xFFFF:04x}"
