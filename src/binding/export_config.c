/* export_config.c: the destinations of a Recorder, from the dicts that export_config.py makes. */
#include "binding/binding.h"

#include "export/destinations/config.h"
#include "os/clock.h"

#define LONGEST_TIMEOUT_S (365 * 24 * 3600.0)

int optional_bytes(PyObject *object, void *out)
{
    return object == Py_None || PyArg_Parse(object, "y", out);
}

static int strings(PyObject *object, void *out)
{
    string_list *list = out;
    return PyArg_Parse(object, "y#", &list->bytes, (Py_ssize_t *)&list->size);
}

static int parse_dict(PyObject *dict, const char *format, char **names, ...)
{
    PyObject *nothing = PyTuple_New(0);
    va_list targets;
    va_start(targets, names);
    int ok =
        nothing != NULL && PyArg_VaParseTupleAndKeywords(nothing, dict, format, names, targets);
    va_end(targets);
    Py_XDECREF(nothing);
    return ok;
}

static int authorities_from_pair(PyObject *pair, void *out)
{
    authorities *trusted = out;
    return PyArg_ParseTuple(pair, "O&O&", optional_bytes, &trusted->file, optional_bytes,
                            &trusted->folder);
}

static int route_from_dict(PyObject *dict, void *out)
{
    static char *names[] = {"url",
                            "shown",
                            "host",
                            "port",
                            "unix_socket",
                            "proxy",
                            "trusted",
                            "trusted_for_proxy",
                            "client_certificate",
                            "client_key",
                            "headers",
                            "secrets",
                            "timeout",
                            NULL};
    http_route *route = out;
    double timeout = 0;
    if (!parse_dict(dict, "ss|ziO&zO&O&O&O&O&O&d", names, &route->url, &route->shown, &route->host,
                    &route->port, optional_bytes, &route->unix_socket, &route->proxy,
                    authorities_from_pair, &route->trusted, authorities_from_pair,
                    &route->trusted_for_proxy, optional_bytes, &route->client_certificate,
                    optional_bytes, &route->client_key, strings, &route->headers, strings,
                    &route->secrets, &timeout)) {
        return 0;
    }
    timeout = timeout >= 0 && timeout < LONGEST_TIMEOUT_S ? timeout : LONGEST_TIMEOUT_S;
    route->timeout_ns = (int64_t)(timeout * (double)NS_PER_S);
    return 1;
}

int datadog_config_from_dict(PyObject *dict, void *out)
{
    static char *names[] = {
        "route",          "tags",           "process_tags", "settings",     "stdlib",
        "python_version", "frozen_modules", "folders",      "main_package", NULL};
    datadog_config *config = out;
    code_sources *code = &config->code;
    code->python_version = "";
    return parse_dict(dict, "O&sss|ssO&O&z", names, route_from_dict, &config->route, &config->tags,
                      &config->process_tags, &config->settings, &code->stdlib,
                      &code->python_version, strings, &code->frozen_modules, strings,
                      &code->folders, &code->main_package);
}

int otlp_config_from_dict(PyObject *dict, void *out)
{
    static char *names[] = {"route", "resource", "is_compressed", NULL};
    otlp_config *config = out;
    int is_compressed = 0;
    int ok = parse_dict(dict, "O&O&p", names, route_from_dict, &config->route, strings,
                        &config->resource, &is_compressed);
    config->is_compressed = is_compressed;
    return ok;
}

int pyroscope_config_from_dict(PyObject *dict, void *out)
{
    static char *names[] = {"route", "labels", NULL};
    pyroscope_config *config = out;
    return parse_dict(dict, "O&O&", names, route_from_dict, &config->route, strings,
                      &config->labels);
}
