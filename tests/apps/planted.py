"""A FastAPI service with five planted problems and no profiler code. ENGINE is sync or async."""

import asyncio
import contextlib
import itertools
import os
import time

import anyio
from fastapi import Depends, FastAPI
from pydantic import BaseModel
from sqlalchemy import create_engine, event, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

POOL_OF_ONE = {"pool_size": 1, "max_overflow": 0, "pool_timeout": 120}
QUERY = text("select pause(0.02)")
PRICES = itertools.count(1)


@contextlib.asynccontextmanager
async def lifespan(app):
    anyio.to_thread.current_default_thread_limiter().total_tokens = 4
    yield


app = FastAPI(lifespan=lifespan)

if os.environ["ENGINE"] == "sync":
    engine = pooled = create_engine("sqlite:///shop.db", **POOL_OF_ONE)

    async def session():
        with Session(engine) as each:
            yield each

    @app.get("/orders/{id}")
    def orders(id: int, db=Depends(session)):  # noqa: B008
        with db.begin():
            return db.scalar(QUERY)

else:
    engine = create_async_engine("sqlite+aiosqlite:///shop.db", **POOL_OF_ONE)
    pooled = engine.sync_engine

    async def session():
        async with AsyncSession(engine) as each:
            yield each

    @app.get("/orders/{id}")
    async def orders(id: int, db=Depends(session)):  # noqa: B008
        return await db.scalar(QUERY)


@event.listens_for(pooled, "connect")
def add_a_slow_function(connection, record):
    connection.create_function("pause", 1, time.sleep)


@app.get("/avatar")
async def avatar():
    time.sleep(0.03)  # blocks


class Variant(BaseModel):
    size: int
    colour: str


class Product(BaseModel):
    id: int
    name: str
    variants: list[Variant]


CATALOG = [
    {"id": n, "name": f"product {n}", "variants": [{"size": 1, "colour": "red"}] * 5}
    for n in range(2000)
]


@app.get("/catalog", response_model=list[Product])
async def catalog():
    return CATALOG


@app.get("/report")
def report():
    time.sleep(0.03)


async def refresh_prices():
    await asyncio.sleep(0.4)


@app.get("/price")
async def price():
    if next(PRICES) % 100 == 0:
        await refresh_prices()
    await asyncio.sleep(0.002)
    return 1
