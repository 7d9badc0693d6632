"""The table of settings, and the precedence among keywords, variables and defaults."""

from . import parsers as parse
from . import urls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any

    from .parsers import Parser

KEYWORD = "keyword"
DEFAULT = "default"
HIDDEN = "***"
PREFIX = "DDPROF_NATIVE_"
LOG_LEVELS = ("debug", "info", "warning", "error", "off")  # in the extension's order

# A recording is short, so it samples at a higher rate and has no limit on its overhead.
RECORDING_DEFAULTS = {"rate": 1000.0, "max_overhead": 0.0}


class Problem:
    """A mistake in the environment. It gives a warning, where a bad keyword would raise."""

    def __init__(
        self, message: str, *, variable: str = "", disables_destination: bool = False
    ) -> None:
        self.message = message
        self.variable = variable
        self.disables_destination = disables_destination


class Variable:
    """An environment variable, with its own parser if its syntax differs from its setting's."""

    def __init__(self, name: str, parser: "Parser | None" = None) -> None:
        self.name = name
        self.parser = parser

    def read(self, environ: "Mapping[str, str]", parser: "Parser") -> object:
        """The value, or None if unset. Raises ValueError naming the variable."""
        raw = parse.trim(environ.get(self.name, ""))
        try:
            return (self.parser or parser)(raw) if raw else None
        except ValueError as error:
            raise ValueError(f"{self.name} {error}") from None


class HostAndPort(Variable):
    """The two variables that together give the Agent's address."""

    def __init__(self, host: str, port: str) -> None:
        super().__init__(f"{host} and {port}")
        self.parts = (Variable(host), Variable(port, parse.count(1, 65535)))

    def read(self, environ: "Mapping[str, str]", parser: "Parser") -> object:
        """The URL, or None if neither is set. Raises ValueError naming the bad variable."""
        host, port = (part.read(environ, str) for part in self.parts)
        if host is None and port is None:
            return None
        try:
            return urls.agent_host(str(host or "localhost"), str(port or 8126))
        except ValueError as error:
            raise ValueError(f"{self.parts[0].name} {error}") from None


class Setting:
    """One row of the table.

    `also` lists other tools' variables for it, highest precedence first. A `sampling` setting is a
    keyword of record() too, and reaches the recorder under its own name. A bad variable for an
    `address` turns its destination off. The sources of a `merged` setting combine key by key. The
    value of a `secret` setting or an address never appears in an error message.
    """

    def __init__(
        self,
        name: str,
        parser: "Parser",
        default: object = None,
        *also: str | Variable,
        sampling: bool = False,
        address: bool = False,
        merged: bool = False,
        secret: bool = False,
    ) -> None:
        self.name = name
        self.parser = parser
        self.default = default
        self.variables = [
            Variable(variable) if isinstance(variable, str) else variable
            for variable in (PREFIX + name.upper(), *also)
        ]
        self.sampling = sampling
        self.address = address
        self.merged = merged
        self.secret = secret

    def given_values(
        self, keyword: object, environ: "Mapping[str, str]", problems: list[Problem]
    ) -> "Iterator[tuple[Any, str]]":
        """Yields each value that was given, with its source, highest precedence first."""
        if keyword is not None and keyword != "":
            try:
                yield self.parser(keyword), KEYWORD
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                shown = "" if self.address or self.secret else f", not {keyword!r}"
                raise kind(f"{self.name} {error}{shown}") from None
        for variable in self.variables:
            try:
                value = variable.read(environ, self.parser)
            except ValueError as error:
                message = f"{error}; {'that destination is off' if self.address else 'ignoring it'}"
                problems.append(
                    Problem(message, variable=variable.name, disables_destination=self.address)
                )
                # Falling back would send profiles to a place that nobody chose.
                if self.address:
                    yield None, variable.name
            else:
                if value is not None:
                    yield value, variable.name


def _otlp(suffix: str, parser: "Parser | None" = None) -> list[Variable]:
    """OpenTelemetry's variable for profiles, and then the one for every signal."""
    return [Variable(f"OTEL_EXPORTER_OTLP_{each}{suffix}", parser) for each in ("PROFILES_", "")]


TABLE = (
    Setting("service", parse.text, None, "DD_SERVICE", "OTEL_SERVICE_NAME"),
    Setting("env", parse.text, None, "DD_ENV"),
    Setting("version", parse.text, None, "DD_VERSION"),
    Setting(
        "tags",
        parse.tags,
        {},
        "DD_PROFILING_TAGS",
        Variable("DD_GIT_REPOSITORY_URL", lambda typed: {"git.repository_url": typed}),
        Variable("DD_GIT_COMMIT_SHA", lambda typed: {"git.commit.sha": typed}),
        "DD_TAGS",
        Variable("OTEL_RESOURCE_ATTRIBUTES", parse.otel_attributes),
        merged=True,
    ),
    Setting(
        "agent_url",
        urls.agent_url,
        None,
        "DD_TRACE_AGENT_URL",
        HostAndPort("DD_AGENT_HOST", "DD_TRACE_AGENT_PORT"),
        address=True,
    ),
    Setting("output_prefix", parse.path_prefix, None, "DD_PROFILING_OUTPUT_PPROF", address=True),
    Setting(
        "otlp_endpoint", urls.otlp_url, None, "OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT", address=True
    ),
    Setting("otlp_headers", parse.headers, {}, *_otlp("HEADERS"), secret=True),
    Setting("otlp_compression", parse.one_of("gzip", "none"), "gzip", *_otlp("COMPRESSION")),
    Setting(
        "otlp_timeout",
        parse.seconds(0, 3600),
        None,
        *_otlp("TIMEOUT", parse.seconds(0, 3600, bare_unit="ms")),
    ),
    Setting("otlp_certificate", parse.path, None, *_otlp("CERTIFICATE")),
    Setting("otlp_client_certificate", parse.path, None, *_otlp("CLIENT_CERTIFICATE")),
    Setting("otlp_client_key", parse.path, None, *_otlp("CLIENT_KEY"), secret=True),
    Setting("pyroscope_url", urls.base_url, address=True),
    Setting("pyroscope_headers", parse.headers, {}, secret=True),
    Setting("export", parse.some_of("datadog", "file", "otlp", "pyroscope")),
    Setting("upload_interval", parse.seconds(0.01, 86400), 60.0, "DD_PROFILING_UPLOAD_INTERVAL"),
    Setting(
        "upload_timeout",
        parse.seconds(0.001, 3600),
        10.0,
        Variable("DD_PROFILING_API_TIMEOUT_MS", parse.seconds(0.001, 3600, bare_unit="ms")),
    ),
    Setting("flush_on_sigterm", parse.boolean, True),
    Setting("module_names", parse.boolean, False),
    Setting("code_provenance", parse.boolean, True, "DD_PROFILING_ENABLE_CODE_PROVENANCE"),
    Setting("log_level", parse.one_of(*LOG_LEVELS, warn="warning"), "warning"),
    Setting("rate", parse.hertz(1, 10000), 100.0, sampling=True),
    Setting("max_overhead", parse.percent, 2.0, sampling=True),
    Setting("cpu_timers", parse.boolean, True, sampling=True),
    Setting("max_frames", parse.count(1, 4096), 256, "DD_PROFILING_MAX_FRAMES", sampling=True),
    Setting("timeline", parse.boolean, True, "DD_PROFILING_TIMELINE_ENABLED", sampling=True),
    Setting("stitch", parse.boolean, True, sampling=True),
    Setting("task_markers", parse.boolean, False, sampling=True),
    Setting("stall_threshold", parse.seconds(0.001, 3600), 0.1, sampling=True),
    Setting("memory", parse.boolean, False, "DD_PROFILING_MEMORY_ENABLED", sampling=True),
    Setting(
        "memory_interval",
        parse.size(1, 2**30),
        512 * 1024,
        "DD_PROFILING_HEAP_SAMPLE_SIZE",
        sampling=True,
    ),
)
BY_NAME = {setting.name: setting for setting in TABLE}
SAMPLING = tuple(setting for setting in TABLE if setting.sampling)


class Settings:
    """The effective value of each of `rows`, its source, and a warning for each bad variable.

    A bad keyword raises a TypeError or ValueError that names it.
    """

    def __init__(
        self,
        keywords: "Mapping[str, object]",
        environ: "Mapping[str, str]",
        *,
        rows: tuple[Setting, ...] = TABLE,
        defaults: "Mapping[str, object] | None" = None,
    ) -> None:
        names = [row.name for row in rows]
        for name in keywords:
            if name not in names:
                raise TypeError(f"unexpected keyword {name!r}; choose from {', '.join(names)}")

        self.environ = dict(environ)  # a forked child uses what its parent read
        self.values: dict[str, Any] = {}
        self.sources: dict[str, str] = {}
        self.problems: list[Problem] = []
        for row in rows:
            given = row.given_values(keywords.get(row.name), environ, self.problems)
            value, source = next(given, ((defaults or {}).get(row.name, row.default), DEFAULT))
            if row.merged:
                for lower, _ in given:
                    value = lower | value
            self.values[row.name], self.sources[row.name] = value, source

    def shown(self, name: str) -> object:
        """A setting's value with no credential in it."""
        row, value = BY_NAME[name], self.values[name]
        if row.secret and value:
            return dict.fromkeys(value, HIDDEN) if isinstance(value, dict) else HIDDEN
        if name == "tags":
            return {key: urls.public(tag) for key, tag in value.items()}
        return urls.public(value) if row.address and value else value

    @property
    def warnings(self) -> list[str]:
        """The message of each problem."""
        return [problem.message for problem in self.problems]

    def log_level(self) -> int:
        """The log level, as the extension numbers it."""
        return LOG_LEVELS.index(self.values["log_level"])

    def sampling(self) -> "dict[str, Any]":
        """The recorder's sampling keywords."""
        return {row.name: self.values[row.name] for row in SAMPLING}
