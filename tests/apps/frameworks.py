"""One service in each web framework. A view takes the `id` in its path, and returns text."""

import types


def fastapi_app(views):
    from fastapi import FastAPI
    from fastapi.responses import PlainTextResponse

    app = FastAPI()
    for name, view in views.items():
        app.get(f"/{name}/{{id}}", response_class=PlainTextResponse)(view)
    return app


def flask_app(views):
    from flask import Flask

    app = Flask(__name__)
    for name, view in views.items():
        app.add_url_rule(f"/{name}/<id>", name, view)
    return app


def use_django_urls(patterns, middleware=None):
    import django
    from django.conf import settings

    if not settings.configured:
        settings.configure(ALLOWED_HOSTS=["*"], SECRET_KEY="test", LOGGING_CONFIG=None)
        django.setup()
    settings.ROOT_URLCONF = types.ModuleType("urls")
    settings.ROOT_URLCONF.urlpatterns = patterns
    if middleware is not None:
        settings.MIDDLEWARE = middleware


def use_django_views(views):
    from django.http import HttpResponse
    from django.urls import path

    def pattern(name, view):
        return path(f"{name}/<id>", lambda request, id: HttpResponse(view(id)))

    use_django_urls([pattern(*item) for item in views.items()])


def django_wsgi_app(views):
    from django.core.wsgi import get_wsgi_application

    use_django_views(views)
    return get_wsgi_application()


def django_asgi_app(views):
    from django.core.asgi import get_asgi_application

    use_django_views(views)
    return get_asgi_application()


def aiohttp_app(views):
    import asyncio

    from aiohttp import web

    def route(name, view):
        async def handler(request):
            return web.Response(text=await asyncio.to_thread(view, request.match_info["id"]))

        return web.get(f"/{name}/{{id}}", handler)

    app = web.Application()
    app.add_routes(route(*item) for item in views.items())
    return app
