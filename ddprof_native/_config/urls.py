"""Parsers for addresses, which follow the rules of parsers.py, and functions that split a URL."""

import os

from .parsers import HEX_DIGITS, text, unquote

_HOST_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789.-_")
_MAX_SOCKET_PATH_BYTES = 107
_MAX_URL_BYTES = 4096


def http_url(value: object) -> str:
    """`http(s)://[user:password@]host[:port][/path][?query]`."""
    scheme, _, rest = text(value).partition("://")
    if scheme.lower() not in ("http", "https"):
        raise ValueError("must start with http:// or https://")
    if not rest.isascii() or not rest.isprintable() or " " in rest or "#" in rest:
        raise ValueError("must be a URL in ASCII, with no spaces or fragment")
    if len(rest) > _MAX_URL_BYTES:
        raise ValueError(f"must be a URL of at most {_MAX_URL_BYTES} bytes")
    authority = rest.partition("/")[0].partition("?")[0]
    if "@" in rest[len(authority) :]:  # most likely a password with a slash, which we would show
        raise ValueError("must have %2F for / and %3F for ? in a password, and %40 for a later @")
    rest = rest.replace("@", "%40", max(rest.count("@") - 1, 0))
    url = f"{scheme.lower()}://{rest}"
    host, port = host_and_port(url)
    if port is not None and not (port.isdigit() and len(port) <= 5 and 0 < int(port) < 65536):
        raise ValueError("must have a port from 1 to 65535")
    is_ipv6 = host.startswith("[") and host.endswith("]") and host.count(":") >= 2
    allowed = HEX_DIGITS | {":", "."} if is_ipv6 else _HOST_CHARACTERS
    if not host or not allowed.issuperset(host[1:-1] if is_ipv6 else host):
        raise ValueError("must have a valid host name or address")
    return url


def base_url(value: object) -> str:
    """A URL to which a path will be added, so with no query and no trailing slash."""
    url = http_url(value)
    if "?" in url:
        raise ValueError("must be a URL with no query")
    return url.rstrip("/")


def otlp_url(value: object) -> str:
    """A full URL. A slash after the standard path is removed, as a receiver would refuse it."""
    url = http_url(value)
    return url.rstrip("/") if url.rstrip("/").endswith("/v1development/profiles") else url


def agent_url(value: object) -> str:
    """A base URL, or `unix:///path`."""
    scheme, _, rest = text(value).partition("://")
    if scheme.lower() in ("http", "https"):
        return base_url(value)
    if scheme.lower() != "unix":
        raise ValueError("must start with http://, https:// or unix://")
    path = rest.rstrip("/")
    if not path.startswith("/") or "\0" in path:
        raise ValueError("must have an absolute path after unix://")
    if len(os.fsencode(path)) > _MAX_SOCKET_PATH_BYTES:
        raise ValueError(f"must have a socket path of at most {_MAX_SOCKET_PATH_BYTES} bytes")
    return f"unix://{path}"


def agent_host(host: str, port: str) -> str:
    """The URL of a host and a port. People also put a port, or a whole URL, in the host."""
    scheme, _, host = host.rstrip("/").rpartition("://")
    if scheme.lower() == "unix":
        return agent_url(f"unix://{host}")
    if host.count(":") >= 2 and not host.startswith("["):
        host = f"[{host}]"
    if host.endswith("]") or ":" not in host:
        host = f"{host}:{port}"
    return agent_url(f"{scheme or 'http'}://{host}")


def host_and_port(url: str) -> tuple[str, str | None]:
    """The host in lower case, with the brackets of an IPv6 address, and the port if it is given."""
    authority = url.partition("://")[2].partition("/")[0].partition("?")[0]
    host = authority.rpartition("@")[2].lower()
    if ":" not in host or host.endswith("]"):
        return host, None
    host, _, port = host.rpartition(":")
    return host, port


def credentials(url: str) -> list[str]:
    """A URL's possible secrets, as typed and decoded: its password (or user) and query values."""
    user, at, _ = url.partition("://")[2].rpartition("@")
    found = [user.partition(":")[2] or user.removesuffix(":")] if at else []
    found += [item.split("=", 1)[-1] for item in url.partition("?")[2].split("&")]
    return [form for each in found if each for form in (each, unquote(each))]


def public(address: str) -> str:
    """An address without its user, password and query. A path is returned as it is."""
    scheme, mark, rest = address.partition("://")
    if not mark or not scheme.replace("+", "").isalpha() or scheme == "unix":
        return address
    authority, slash, path = rest.partition("?")[0].partition("/")
    return scheme + mark + authority.rpartition("@")[2] + slash + path
