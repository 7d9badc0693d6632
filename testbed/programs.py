"""Real programs, by other authors, to profile. Each is one thread that never waits.

The first four need only the standard library, and the rest the dependency group `programs`.
A job lasts some tens of milliseconds at most, so any few seconds hold the same mix of work.
"""

import argparse
import ast
import copy
import gc
import inspect
import sys
import sysconfig
import time
import tomllib
from collections.abc import Callable

Job = Callable[[], object]

_WARM_UP = 0.3  # seconds in which caches fill and the interpreter specializes

_TOML = """
[package.number{0}]
name = "package {0}"  # a comment
released = 2024-05-17T10:00:00Z
sizes = [{0}, 2.5, 0xff]
source = {{ path = 'lib/{0}', editable = true }}
"""

_MARKDOWN = """
## Section {0}

Some *emphasis*, some **strong `code`** and [a link](page{0}.html "title") &amp; more,
over two lines.

> - a quoted item
>   1. and a nested one, with ![an image](figure{0}.png)

```python
print({0})
```

| Name | Value |
|------|------:|
| row  | {0}   |
"""

_TEMPLATE = """
{% macro cell(value) %}<td>{{ value }}</td>{% endmacro %}
{% for team, members in users | groupby("team") %}
  <h2>{{ team | title }}</h2>
  {% for user in members | sort(attribute="name") %}
    <tr class="{{ loop.cycle('odd', 'even') }}">
      {{ cell(user.name | truncate(12)) }}{{ cell(user.tags | join(", ")) }}
      {% if user.score is even %}{{ cell("%.1f" | format(user.score / 3)) }}{% endif %}
    </tr>
  {% endfor %}
{% endfor %}
"""


def _repeated(text: str, count: int) -> str:
    return "".join(map(text.format, range(count)))


def _unparse() -> Job:
    tree = ast.parse(inspect.getsource(argparse))
    return lambda: ast.unparse(tree)


def _walk() -> Job:
    tree = ast.parse(inspect.getsource(argparse))
    return lambda: list(ast.walk(tree))


def _tomllib() -> Job:
    text = _repeated(_TOML, 200)
    return lambda: tomllib.loads(text)


def _deepcopy() -> Job:
    data = tomllib.loads(_repeated(_TOML, 200))
    return lambda: copy.deepcopy(data)


def _markdown() -> Job:
    from markdown_it import MarkdownIt

    parser, text = MarkdownIt().enable("table"), _repeated(_MARKDOWN, 20)
    return lambda: parser.render(text)


def _jinja2() -> Job:
    import jinja2

    template = jinja2.Environment(autoescape=True).from_string(_TEMPLATE)
    users = [
        {"name": f"User <{i * 37 % 300}>", "team": f"team {i % 7}", "tags": ["a", "b"], "score": i}
        for i in range(300)
    ]
    return lambda: template.render(users=users)


def _sqlalchemy() -> Job:
    import sqlalchemy as sql
    from sqlalchemy import orm

    registry = orm.registry()

    @registry.mapped
    class Order:
        __tablename__ = "orders"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        customer_id: orm.Mapped[int] = orm.mapped_column(sql.ForeignKey("customers.id"))
        total: orm.Mapped[int]

    @registry.mapped
    class Customer:
        __tablename__ = "customers"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        name: orm.Mapped[str]
        orders: orm.Mapped[list[Order]] = orm.relationship()

    engine = sql.create_engine("sqlite://")
    registry.metadata.create_all(engine)
    customers = [{"id": i, "name": f"customer {i}"} for i in range(50)]
    orders = [{"customer_id": i % 50, "total": i} for i in range(250)]

    def job() -> None:
        # Nothing is committed, so every job starts from empty tables.
        with orm.Session(engine) as session:
            session.execute(sql.insert(Customer), customers)
            session.execute(sql.insert(Order), orders)
            query = sql.select(Customer).options(orm.selectinload(Customer.orders))
            for customer in session.scalars(query):
                for order in customer.orders:
                    order.total += 1
            session.flush()

    return job


def _pyflakes() -> Job:
    from pyflakes.checker import Checker

    tree = ast.parse(inspect.getsource(argparse))
    return lambda: Checker(tree)


PROGRAMS: dict[str, Callable[[], Job]] = {
    "unparse": _unparse,
    "walk": _walk,
    "tomllib": _tomllib,
    "deepcopy": _deepcopy,
    "markdown": _markdown,
    "jinja2": _jinja2,
    "sqlalchemy": _sqlalchemy,
    "pyflakes": _pyflakes,
}


def repeat(job: Job, seconds: float) -> None:
    """Runs a job over and over."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        job()


def prepare(name: str) -> Job:
    """A program's job, warmed up. It freezes the heap, so give it a process of its own."""
    job = PROGRAMS[name]()
    if sysconfig.get_config_var("Py_GIL_DISABLED") and getattr(sys, "_is_gil_enabled", bool)():
        raise RuntimeError(f"{name} runs with the GIL on a free-threaded build")
    # The collector stays on, but must not take longer where a profiler has imported more.
    gc.collect()
    gc.freeze()
    gc.collect()  # it paces itself by the number of objects that last survived
    repeat(job, _WARM_UP)
    return job
