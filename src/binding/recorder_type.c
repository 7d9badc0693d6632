/* recorder_type.c: a recorder as a Python object. Its arguments are described in _native.pyi. */
#include "binding/binding.h"

#include "export/encode/pprof.h"
#include "memory/alloc_hooks.h"
#include "os/clock.h"
#include "os/error.h"
#include "recorder/process.h"

typedef struct {
    PyObject_HEAD
    recorder *rec;
    pprof_options options;
} Recorder;

bool parse_recorder_config(PyObject *args, PyObject *kwargs, recorder_config *config)
{
    static char *names[] = {
        "rate",           "max_frames",      "timeline",       "task_markers",
        "module_names",   "upload_interval", "upload_timeout", "datadog",
        "otlp",           "output_prefix",   "pyroscope",      "version",
        "stitch",         "stall_threshold", "max_overhead",   "output_file",
        "memory",         "memory_interval", "ending_timeout", "cpu_timers",
        "endpoint_names", "locks",           "exceptions",     NULL,
    };
    const double year = 365 * 24 * 3600.0;
    int max_frames = 0;
    int timeline = 1;
    int task_markers = 0;
    int module_names = 0;
    int stitch = 1;
    int memory = 0;
    int cpu_timers = 1;
    int endpoint_names = 1;
    int locks = 1;
    int exceptions = 0;
    long long memory_interval = 512 << 10;
    double stall_threshold = 0.1;
    double overhead_percent = 0;
    double interval = 0;
    double timeout = 10;
    double ending_timeout = 10;
    exporter_config *export = &config->export;
    *config = (recorder_config){.export = {.version = ""}};
    if (!PyArg_ParseTupleAndKeywords(
            args, kwargs, "|$dipppddO&O&O&O&spddO&pLdpppp", names, &config->pace.rate, &max_frames,
            &timeline, &task_markers, &module_names, &interval, &timeout, datadog_config_from_dict,
            &export->datadog, otlp_config_from_dict, &export->otlp, optional_bytes,
            &export->output_prefix, pyroscope_config_from_dict, &export->pyroscope,
            &export->version, &stitch, &stall_threshold, &overhead_percent, optional_bytes,
            &export->output_file, &memory, &memory_interval, &ending_timeout, &cpu_timers,
            &endpoint_names, &locks, &exceptions)) {
        return false;
    }
    if (!(config->pace.rate >= 1 && config->pace.rate <= 10000 && stall_threshold > 0 &&
          stall_threshold <= year && overhead_percent >= 0 && max_frames >= 1 &&
          max_frames <= MAX_FRAMES_LIMIT && interval >= 0 && interval <= year && timeout >= 0 &&
          timeout <= year && ending_timeout >= 0 && ending_timeout <= year &&
          memory_interval >= 1 && memory_interval <= 1LL << 30)) {
        PyErr_SetString(PyExc_ValueError, "a setting is out of range");
        return false;
    }
    config->sampling = (sampler_config){
        .capture = {.max_frames = (size_t)max_frames,
                    .task_markers = task_markers,
                    .stitch = stitch,
                    .omits_endpoints = !endpoint_names},
        .timeline = timeline,
        .cpu_timers = cpu_timers,
        .period_ns = (int64_t)((double)NS_PER_S / config->pace.rate),
        .budget = overhead_percent / 100,
        .is_thorough = interval == 0,
        .stall_threshold_ns = (int64_t)(stall_threshold * (double)NS_PER_S),
        .memory_interval = memory ? (uint64_t)memory_interval : 0,
        .locks = locks,
        .exceptions = exceptions,
    };
    config->pace.max_overhead = overhead_percent / 100;
    config->upload_interval_ns = (int64_t)(interval * (double)NS_PER_S);
    config->ending_timeout_ns = (int64_t)(ending_timeout * (double)NS_PER_S);
    export->timeout_ns = (int64_t)(timeout * (double)NS_PER_S);
    export->module_names = module_names;
    return true;
}

static PyObject *Recorder_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    recorder_config config;
    safe_reader reader;
    if (!parse_recorder_config(args, kwargs, &config)) {
        return NULL;
    }
    Recorder *self = (Recorder *)type->tp_alloc(type, 0);
    if (self == NULL || !open_checked_reader(&reader)) {
        Py_XDECREF(self);
        return NULL;
    }
    self->options.module_names = config.export.module_names;
    if (config.sampling.cpu_timers) {
        process_note_signal_actions((uintptr_t)PyErr_CheckSignals);
    }
    int error = recorder_new(&config, &reader, &self->rec);
    if (error == 0) {
        process_watch_exit(&config);
        Py_BEGIN_ALLOW_THREADS
        error = recorder_start(self->rec);
        Py_END_ALLOW_THREADS
    }
    alloc_hooks_update();
    exception_hook_update();
    if (error != 0) {
        char cause[CAUSE_TEXT_BYTES];
        Py_DECREF(self);
        return PyErr_Format(PyExc_RuntimeError, "cannot start the profiler's threads: %s",
                            error == EUSERS ? "32 recordings are running already"
                                            : describe_errno(error, cause, sizeof cause));
    }
    return (PyObject *)self;
}

static void Recorder_dealloc(PyObject *object)
{
    Recorder *self = (Recorder *)object;
    if (self->rec != NULL) {
        recorder_free(self->rec);
    }
    Py_TYPE(object)->tp_free(object);
}

static PyObject *Recorder_flush(PyObject *object, PyObject *Py_UNUSED(nothing))
{
    Py_BEGIN_ALLOW_THREADS
    recorder_flush(((Recorder *)object)->rec);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *Recorder_stop(PyObject *object, PyObject *arguments)
{
    Recorder *self = (Recorder *)object;
    int flush;
    if (!PyArg_ParseTuple(arguments, "p", &flush)) {
        return NULL;
    }
    buffer file = {0};
    bool out_of_memory;
    Py_BEGIN_ALLOW_THREADS
    window *last = recorder_stop(self->rec, flush);
    out_of_memory = last != NULL && !pprof_encode(last, &self->options, &file);
    window_free(last);
    Py_END_ALLOW_THREADS
    alloc_hooks_update();
    exception_hook_update();
    PyObject *result = out_of_memory ? PyErr_NoMemory()
                       : file.bytes != NULL
                           ? PyBytes_FromStringAndSize((char *)file.bytes, (Py_ssize_t)file.size)
                           : Py_NewRef(Py_None);
    buffer_free(&file);
    return result;
}

static PyObject *Recorder_stats(PyObject *object, PyObject *Py_UNUSED(nothing))
{
    recorder_stats stats;
    Py_BEGIN_ALLOW_THREADS
    recorder_read_stats(((Recorder *)object)->rec, &stats);
    Py_END_ALLOW_THREADS
    const char *error = stats.uploads.last_error;
    typedef unsigned long long count;
    return Py_BuildValue(
        "{sKsKsKsKsKsdsKsKsKsN}", "ticks", (count)stats.counts.ticks, "samples",
        (count)stats.counts.samples, "unreadable", (count)stats.counts.unreadable, "overflowed",
        (count)stats.counts.overflowed, "sampler_cpu_ns", (count)stats.sampler_cpu_ns, "rate",
        stats.rate, "uploads_ok", (count)stats.uploads.ok, "uploads_failed",
        (count)stats.uploads.failed, "uploads_dropped", (count)stats.uploads.dropped, "last_error",
        error[0] != '\0' ? PyUnicode_DecodeUTF8(error, (Py_ssize_t)strlen(error), "replace")
                         : Py_NewRef(Py_None));
}

static PyMethodDef methods[] = {
    {"flush", Recorder_flush, METH_NOARGS, NULL},
    {"stop", Recorder_stop, METH_VARARGS, NULL},
    {"stats", Recorder_stats, METH_NOARGS, NULL},
    {0},
};

PyTypeObject RecorderType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.Recorder",
    .tp_basicsize = sizeof(Recorder),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = Recorder_new,
    .tp_dealloc = Recorder_dealloc,
    .tp_methods = methods,
};
