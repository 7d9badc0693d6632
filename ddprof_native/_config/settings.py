"""The table of settings, and the precedence among keywords, variables and defaults."""

from . import datadog_files, doubts, urls
from . import parsers as parse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any

    from .doubts import Doubt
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
    """An environment variable, with its own parser and doubt if its syntax is not its setting's."""

    def __init__(
        self, name: str, parser: "Parser | None" = None, doubt: "Doubt | None" = None
    ) -> None:
        self.name = name
        self.parser = parser
        self.doubt = doubt

    def read(self, environ: "Mapping[str, str]", parser: "Parser") -> object:
        """The value, or None if unset. Raises ValueError naming the variable."""
        raw = environ.get(self.name, "")
        parser = self.parser or parser
        if parser not in (parse.tags, parse.datadog_tags):  # a quote may belong to the last tag
            raw = parse.trim(raw)
        try:
            return parser(raw) if parse.trim(raw) else None
        except ValueError as error:
            cause = "must have no comment after it" if doubts.comment(raw) else error
            raise ValueError(f"{self.name} {cause}") from None

    def problems(self, environ: "Mapping[str, str]", doubt: "Doubt" = doubts.text) -> list[Problem]:
        """What is doubtful in a value that could be read."""
        raw, doubt = environ.get(self.name, ""), self.doubt or doubt
        cause = parse.trim(raw) and (doubts.comment(raw) or doubt(raw))
        return [Problem(f"{self.name} {cause}", variable=self.name)] if cause else []

    def names_set(self, environ: "Mapping[str, str]") -> list[str]:
        """The names that its value comes from."""
        return [self.name]


class HostAndPort(Variable):
    """The Agent's host and port. Each has two variables, of which the first wins."""

    def __init__(self, hosts: tuple[str, str], ports: tuple[str, str]) -> None:
        super().__init__(f"{' or '.join(hosts)} and {' or '.join(ports)}")
        self.hosts, self.ports = hosts, ports

    def read(self, environ: "Mapping[str, str]", parser: "Parser") -> object:
        """The URL, or None if neither is set. Raises ValueError naming the bad variable."""
        names = self.names_set(environ)
        port: object = 8126
        if names and names[-1] in self.ports:
            port = Variable(names[-1]).read(environ, parse.count(1, 65535))
        if names and names[0] in self.hosts:
            return Variable(names[0]).read(
                environ, lambda host: urls.agent_host(str(host), str(port))
            )
        return urls.agent_host("localhost", str(port)) if names else None

    def names_set(self, environ: "Mapping[str, str]") -> list[str]:
        """The host's variable and the port's, where they are set."""
        # Kubernetes itself sets DD_AGENT_PORT=tcp://... beside a Service that is named dd-agent.
        ports = self.ports[:1] if "://" in environ.get(self.ports[1], "") else self.ports
        groups = (
            [n for n in each if parse.trim(environ.get(n, ""))] for each in (self.hosts, ports)
        )
        return [group[0] for group in groups if group]


class Setting:
    """One row of the table.

    `also` lists other tools' variables for it, highest precedence first. A `sampling` setting is a
    keyword of record() too, and reaches the recorder under its own name. A bad variable for an
    `address` turns its destination off. The sources of a `merged` setting combine key by key. The
    value of a `secret` setting or an address never appears in an error message. `doubt` finds
    what the parser drops from text, or guesses at.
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
        doubt: "Doubt" = doubts.text,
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
        self.doubt = doubt

    def given_values(
        self, keyword: object, environ: "Mapping[str, str]", problems: list[Problem]
    ) -> "Iterator[tuple[Any, str]]":
        """Yields each value that was given, with its source, highest precedence first."""
        if keyword is not None and keyword != "":
            try:
                value = self.parser(keyword)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                shown = "" if self.address or self.secret else f", not {keyword!r}"
                raise kind(f"{self.name} {error}{shown}") from None
            if isinstance(keyword, str) and (cause := self.doubt(keyword)):
                problems.append(Problem(f"{self.name} {cause}"))
            yield value, KEYWORD
        for variable in self.variables:
            source = " and ".join(variable.names_set(environ))
            try:
                value = variable.read(environ, self.parser)
            except ValueError as error:
                message = f"{error}; {'that destination is off' if self.address else 'ignoring it'}"
                problems.append(
                    Problem(message, variable=variable.name, disables_destination=self.address)
                )
                # Falling back would send profiles to a place that nobody chose.
                if self.address:
                    yield None, source
                continue
            if value is not None:
                problems += variable.problems(environ, self.doubt)
                yield value, source


def _otlp(suffix: str, parser: "Parser | None" = None) -> list[Variable]:
    """OpenTelemetry's variable for profiles, and then the one for every signal."""
    return [Variable(f"OTEL_EXPORTER_OTLP_{each}{suffix}", parser) for each in ("PROFILES_", "")]


def _one_tag(name: str, key: str) -> Variable:
    return Variable(name, lambda typed: {key: typed}, doubts.text)


def _datadog_boolean(name: str) -> Variable:
    return Variable(name, parse.datadog_boolean, doubts.datadog_boolean)


TABLE = (
    Setting("service", parse.text, None, "DD_SERVICE", "OTEL_SERVICE_NAME"),
    Setting("env", parse.text, None, "DD_ENV"),
    Setting("version", parse.text, None, "DD_VERSION"),
    Setting(
        "tags",
        parse.tags,
        {},
        Variable("DD_PROFILING_TAGS", parse.datadog_tags, doubts.datadog_tags),
        _one_tag("DD_GIT_REPOSITORY_URL", "git.repository_url"),
        _one_tag("DD_GIT_COMMIT_SHA", "git.commit.sha"),
        Variable("DD_TAGS", parse.datadog_tags, doubts.datadog_tags),
        Variable("OTEL_RESOURCE_ATTRIBUTES", parse.otel_attributes, doubts.attributes),
        merged=True,
        doubt=doubts.tags,
    ),
    Setting(
        "agent_url",
        urls.agent_url,
        None,
        "DD_TRACE_AGENT_URL",
        HostAndPort(
            ("DD_TRACE_AGENT_HOSTNAME", "DD_AGENT_HOST"), ("DD_TRACE_AGENT_PORT", "DD_AGENT_PORT")
        ),
        address=True,
    ),
    Setting("output_prefix", parse.path_prefix, None, "DD_PROFILING_OUTPUT_PPROF", address=True),
    Setting(
        "otlp_endpoint", urls.otlp_url, None, "OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT", address=True
    ),
    Setting(
        "otlp_headers", parse.headers, {}, *_otlp("HEADERS"), secret=True, doubt=doubts.headers
    ),
    Setting("otlp_compression", parse.one_of("gzip", "none"), "gzip", *_otlp("COMPRESSION")),
    Setting(
        "otlp_timeout",
        parse.seconds(0, 3600),
        None,
        *_otlp("TIMEOUT", parse.seconds(0, 3600, bare_unit="ms")),
        doubt=doubts.duration,
    ),
    Setting("otlp_certificate", parse.path, None, *_otlp("CERTIFICATE")),
    Setting("otlp_client_certificate", parse.path, None, *_otlp("CLIENT_CERTIFICATE")),
    Setting("otlp_client_key", parse.path, None, *_otlp("CLIENT_KEY"), secret=True),
    Setting("pyroscope_url", urls.base_url, address=True),
    Setting("pyroscope_headers", parse.headers, {}, secret=True, doubt=doubts.headers),
    Setting("export", parse.some_of("datadog", "file", "otlp", "pyroscope")),
    Setting(
        "upload_interval",
        parse.seconds(0.01, 86400),
        60.0,
        "DD_PROFILING_UPLOAD_INTERVAL",
        doubt=doubts.duration,
    ),
    Setting(
        "upload_timeout",
        parse.seconds(0.001, 3600),
        10.0,
        Variable("DD_PROFILING_API_TIMEOUT_MS", parse.seconds(0.001, 3600, bare_unit="ms")),
        doubt=doubts.duration,
    ),
    Setting("flush_on_sigterm", parse.boolean, True),
    Setting("control", parse.boolean, True),
    Setting("module_names", parse.boolean, False),
    Setting(
        "code_provenance",
        parse.boolean,
        True,
        _datadog_boolean("DD_PROFILING_ENABLE_CODE_PROVENANCE"),
    ),
    Setting("log_level", parse.one_of(*LOG_LEVELS, warn="warning"), "warning"),
    Setting("rate", parse.hertz(1, 10000), 100.0, sampling=True),
    Setting("max_overhead", parse.percent, 2.0, sampling=True),
    Setting("cpu_timers", parse.boolean, True, sampling=True),
    Setting("max_frames", parse.count(1, 4096), 256, "DD_PROFILING_MAX_FRAMES", sampling=True),
    Setting(
        "timeline",
        parse.boolean,
        True,
        _datadog_boolean("DD_PROFILING_TIMELINE_ENABLED"),
        sampling=True,
    ),
    Setting("stitch", parse.boolean, True, sampling=True),
    Setting("requests", parse.boolean, True, sampling=True),
    Setting(
        "endpoint_names",
        parse.boolean,
        True,
        _datadog_boolean("DD_PROFILING_ENDPOINT_COLLECTION_ENABLED"),
        sampling=True,
    ),
    Setting("task_markers", parse.boolean, False, sampling=True),
    Setting(
        "stall_threshold", parse.seconds(0.001, 3600), 0.1, sampling=True, doubt=doubts.duration
    ),
    Setting(
        "locks", parse.boolean, True, _datadog_boolean("DD_PROFILING_LOCK_ENABLED"), sampling=True
    ),
    Setting(
        "exceptions",
        parse.boolean,
        False,
        _datadog_boolean("DD_PROFILING_EXCEPTION_ENABLED"),
        sampling=True,
    ),
    Setting(
        "memory",
        parse.boolean,
        False,
        _datadog_boolean("DD_PROFILING_MEMORY_ENABLED"),
        sampling=True,
    ),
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
_GIT_SWITCH = _datadog_boolean("DD_TRACE_GIT_METADATA_ENABLED")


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
        self.layers: dict[str, list[tuple[Any, str]]] = {}  # what each merged value is made of
        self.files: dict[str, str] = {}  # where each variable is from, if not the environment
        self.has_git_tags = True
        self.inferred_services: dict[bool, str] = {}  # kept by process_identity.py
        if rows is TABLE:
            warnings: list[str] = []
            self.files = datadog_files.apply(self.environ, warnings)
            self.problems += map(Problem, warnings)
            self.has_git_tags = _GIT_SWITCH.read(self.environ, str) is not False
            self.problems += _GIT_SWITCH.problems(self.environ)
        for row in rows:
            given = row.given_values(keywords.get(row.name), self.environ, self.problems)
            value, source = next(given, ((defaults or {}).get(row.name, row.default), DEFAULT))
            if row.merged:
                self.layers[row.name] = [(value, source), *given]
                for lower, _ in self.layers[row.name]:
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
