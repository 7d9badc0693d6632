"""How a URL is reached: through which proxy, with which CA certificates and headers."""

import os

from . import urls
from .parsers import path, trim

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

# Searched at run time, as the libcurl in a wheel knows only the paths of its build machine.
CA_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Alpine, Arch
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Red Hat, Fedora, Amazon Linux
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/ssl/cert.pem",
)
CA_FOLDERS = ("/etc/ssl/certs", "/etc/pki/tls/certs")

_FRAMING_HEADERS = (
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "transfer-encoding",
)
# With socks5, libcurl would resolve the host's name itself. socks5h leaves that to the proxy.
_PROXY_SCHEMES = {"http": "http", "https": "https", "socks5": "socks5h", "socks5h": "socks5h"}
_PORTS = {"http": 80, "https": 443, "socks5h": 1080}


def string_list(strings: "Iterable[str]") -> bytes:
    """Encodes a list for the extension: each string in UTF-8, followed by a NUL."""
    return b"".join(each.replace("\0", "?").encode(errors="replace") + b"\0" for each in strings)


def route(
    url: str, environ: "Mapping[str, str]", headers: "Mapping[str, str]", proxy: str | None = None
) -> dict[str, object]:
    """The `route` of a destination."""
    sent = {
        name: content
        for name, content in headers.items()
        if content and name.lower() not in _FRAMING_HEADERS
    }
    found: dict[str, object] = {"headers": string_list(f"{name}: {sent[name]}" for name in sent)}
    if url.startswith("unix://"):
        return found | {
            "url": "http://localhost",
            "shown": url.encode(errors="replace").decode(),
            "unix_socket": os.fsencode(url.removeprefix("unix://")),
        }
    secrets = [content.rpartition(" ")[2] for content in sent.values()]  # as in "Bearer TOKEN"
    secrets += urls.credentials(url) + urls.credentials(proxy or "")
    found |= {"url": url, "shown": urls.public(url), "secrets": string_list(secrets)}
    if url.startswith("https://"):
        found["trusted"] = _ca_file_and_folder(environ)
    if proxy:
        found |= {
            "proxy": proxy,
            "shown": f"{found['shown']} through the proxy {urls.public(proxy)}",
        }
        if proxy.startswith("https://"):
            found["trusted_for_proxy"] = _ca_file_and_folder(environ)
    host, port = urls.host_and_port(proxy or url)
    if not host.startswith("[") and _ipv4(host) is None:
        found |= {"host": host, "port": int(port or _PORTS[url.partition(":")[0]])}
    return found


def make_ca_paths_absolute(environ: dict[str, str]) -> None:
    """Edits `environ`, as the application may change directory before a forked child reads it."""
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        try:
            environ[name] = path(trim(environ.get(name, "")))
        except ValueError:
            environ.pop(name, None)


def _ca_file_and_folder(environ: "Mapping[str, str]") -> tuple[bytes | None, bytes | None]:
    file = environ.get("SSL_CERT_FILE") or next(filter(os.path.exists, CA_FILES), "")
    folder = environ.get("SSL_CERT_DIR") or next(filter(os.path.exists, CA_FOLDERS), "")
    if file and folder and os.path.dirname(file) == folder and _is_bundle_in_folder(file, folder):
        file = ""
    return os.fsencode(file) or None, os.fsencode(folder) or None


def _is_bundle_in_folder(bundle: str, folder: str) -> bool:
    """Whether the folder has every certificate of the bundle, which a user may have added to.

    OpenSSL parses a whole bundle for each connection, but reads from a folder only what it needs.
    """
    try:
        hashed = (name for name in os.listdir(folder) if name[8:9] == "." and name[9:].isdigit())
        return (
            sum(os.stat(f"{folder}/{name}").st_size for name in hashed) == os.stat(bundle).st_size
        )
    except OSError:
        return False


def proxy_for(url: str, environ: "Mapping[str, str]") -> str | None:
    """The proxy's URL, with its port, or None. Raises ValueError naming a bad variable."""
    host, port = urls.host_and_port(url)
    scheme = url.partition(":")[0]
    exceptions = environ.get("no_proxy") or environ.get("NO_PROXY", "")
    port = port or str(_PORTS[scheme])
    if _is_loopback(host) or any(
        _matches(trim(entry).lower(), host, port) for entry in exceptions.replace(",", " ").split()
    ):
        return None
    names = [f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY"]
    if scheme == "http" and "REQUEST_METHOD" in environ:
        names.remove("HTTP_PROXY")  # under CGI, a client sets it with a Proxy header
    for name in names:
        if typed := trim(environ.get(name, "")):
            try:
                return _proxy_url(typed)
            except ValueError as error:
                raise ValueError(f"{name} {error}") from None
    return None


def _proxy_url(typed: str) -> str:
    given, _, rest = typed.rpartition("://")
    scheme = _PROXY_SCHEMES.get(given.lower() or "http")
    if scheme is None:
        raise ValueError("must start with http://, https:// or socks5://")
    host, port = urls.host_and_port(urls.base_url(f"http://{rest}"))
    user, at, _ = rest.partition("/")[0].rpartition("@")
    return f"{scheme}://{user}{at}{host}:{port or _PORTS[scheme]}"


def _is_loopback(host: str) -> bool:
    if host.startswith("["):
        bare = host.strip("[]")
        return bare.lstrip("0:") == "1" or bare.lstrip("0:").startswith("ffff:127.")
    is_numeric = host.replace(".", "").isdecimal()
    return (
        host == "0.0.0.0" or (is_numeric and host[:4] == "127.") or _matches("localhost", host, "")
    )


def _matches(entry: str, host: str, port: str) -> bool:
    """Whether an entry of no_proxy names the host: itself, a domain above it, or its network."""
    network, slash, bits = entry.partition("/")
    if slash:
        first, address = _ipv4(network), _ipv4(host)
        if first is None or address is None or not bits.isdecimal() or len(bits) > 2:
            return False
        return (first ^ address) >> max(32 - int(bits), 0) == 0
    if entry == "*" or f"[{entry}]" == host:
        return True
    domain = entry.removesuffix(f":{port}").removeprefix("*").strip(".")
    return f".{host.rstrip('.')}".endswith(f".{domain}")


def _ipv4(host: str) -> int | None:
    parts = host.split(".")
    if len(parts) == 4 and all(p.isdecimal() and len(p) <= 3 and int(p) < 256 for p in parts):
        return int.from_bytes(bytes(map(int, parts)))
    return None
