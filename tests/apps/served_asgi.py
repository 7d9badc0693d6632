"""served.py for ASGI servers. It is apart because FastAPI takes long to import."""

from fastapi import FastAPI
from served import serve

asgi = FastAPI()


@asgi.get("/")
async def index():
    return serve()  # it holds up the loop, so that the next request goes to another worker
