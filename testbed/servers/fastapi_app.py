"""FastAPI with a BaseHTTPMiddleware, over SQLAlchemy's async ORM and aiosqlite."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from fastapi import FastAPI, Request, Response
from sqlalchemy import Dialect, Float, TypeDecorator, func, select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint

from testbed import handlers

_ROWS = 5


class _Costly(TypeDecorator[float]):
    """Computes as it is loaded, in SQLAlchemy's greenlet. Its value is the CPU that this took."""

    impl = Float
    cache_ok = True

    def process_result_value(self, value: float | None, dialect: Dialect) -> float:
        return handlers.request_1ms()


class _Base(DeclarativeBase):
    pass


class _Row(_Base):
    __tablename__ = "rows"
    id: Mapped[int] = mapped_column(primary_key=True)
    cpu: Mapped[float] = mapped_column(_Costly)


_engine = create_async_engine("sqlite+aiosqlite:///rows.db")


@contextlib.asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    handlers.calibrate()
    async with _engine.begin() as connection:
        await connection.run_sync(_Base.metadata.create_all)
    async with AsyncSession(_engine) as session, session.begin():
        session.add_all(_Row(cpu=0) for _ in range(_ROWS))
    yield
    await _engine.dispose()


async def stamp(request: Request, call_next: RequestResponseEndpoint) -> Response:
    """The middleware, which makes Starlette run each view in a task of its own."""
    response = await call_next(request)
    response.headers["Cache-Control"] = "no-store"
    return response


app = FastAPI(lifespan=_lifespan)
app.add_middleware(BaseHTTPMiddleware, dispatch=stamp)


@app.get("/load_rows")
async def load_rows() -> dict[str, float]:
    """Computes inside the ORM."""
    start = time.monotonic()
    async with AsyncSession(_engine) as session:
        cpu = sum(row.cpu for row in await session.scalars(select(_Row)))
    return {"wall": time.monotonic() - start, "cpu": cpu}


@app.get("/count_rows")
async def count_rows() -> dict[str, float]:
    """Computes before and after a query."""
    start = time.monotonic()
    cpu = handlers.request_3ms()
    async with AsyncSession(_engine) as session:
        await session.scalar(select(func.count(_Row.id)))
    cpu += handlers.request_3ms()
    return {"wall": time.monotonic() - start, "cpu": cpu}


@app.get("/only_wait")
async def only_wait() -> dict[str, float]:
    """Sleeps while the others use the ORM."""
    start = time.monotonic()
    await asyncio.sleep(0.02)
    return {"wall": time.monotonic() - start, "cpu": 0}
