#include "export/http/options.h"

#include "base/private_heap.h"

#include <stdio.h>

static bool copy_strings(http_options *options, const http_target *target)
{
    http_route *route = &options->route;
    *route = *target->route;
    const char **strings[OPTIONAL_STRINGS] = {&route->unix_socket,
                                              &route->proxy,
                                              &route->client_certificate,
                                              &route->client_key,
                                              &route->trusted.file,
                                              &route->trusted.folder,
                                              &route->trusted_for_proxy.file,
                                              &route->trusted_for_proxy.folder};
    for (int i = 0; i < OPTIONAL_STRINGS; i++) {
        if (*strings[i] != NULL) {
            *strings[i] = options->copies[i] = private_strdup(*strings[i]);
            if (*strings[i] == NULL) {
                return false;
            }
        }
    }
    size_t size = strlen(route->url) + strlen(target->path) + 1;
    options->url = private_malloc(size);
    return options->url != NULL &&
           snprintf(options->url, size, "%s%s", route->url, target->path) >= 0;
}

static bool add_header(http_options *options, const char *header)
{
    return buffer_append(&options->headers, header, strlen(header) + 1);
}

static bool add_headers(http_options *options, const char *const *own, string_list given)
{
    /* The empty Expect header keeps libcurl from waiting for "100 Continue". */
    bool ok = add_header(options, "Expect:") && add_header(options, "Connection: close");
    for (const char *const *header = own; ok && *header != NULL; header++) {
        ok = add_header(options, *header);
    }
    for (string_list rest = given; ok && rest.size > 0;) {
        ok = add_header(options, string_list_take(&rest));
    }
    return ok;
}

bool http_options_open(http_options *options, const http_target *target, const char *version)
{
    const http_route *route = target->route;
    if (route->host != NULL) {
        snprintf(options->host, sizeof options->host, "%s", route->host);
        options->port = route->port;
        dns_prepare(route->host);
    }
    snprintf(options->user_agent, sizeof options->user_agent, "ddprof-native/%s", version);
    return copy_strings(options, target) && add_headers(options, target->headers, route->headers) &&
           buffer_append(&options->secrets, route->secrets.bytes, route->secrets.size);
}

#define SET(option, value) (curl_easy_setopt(easy, CURLOPT_##option, (value)) == CURLE_OK)
#define SET_IF_GIVEN(option, value) ((value) == NULL || SET(option, value))

/* If either is given, both options are set, so that only the named authorities are trusted. A TLS
 * library that does not support folders keeps its default file, unless a file is given. */
static bool set_trust(CURL *easy, CURLoption file_option, const char *file,
                      CURLoption folder_option, const char *folder)
{
    bool has_folder = (file != NULL || folder != NULL) &&
                      curl_easy_setopt(easy, folder_option, folder) == CURLE_OK;
    return (file == NULL && !has_folder) || curl_easy_setopt(easy, file_option, file) == CURLE_OK;
}

static bool set_headers(const http_options *options, CURL *easy, struct curl_slist **headers)
{
    for (string_list rest = buffer_text(&options->headers); rest.size > 0;) {
        struct curl_slist *longer = curl_slist_append(*headers, string_list_take(&rest));
        if (longer == NULL) {
            return false;
        }
        *headers = longer;
    }
    return SET(HTTPHEADER, *headers) && SET(HEADEROPT, (long)CURLHEADER_SEPARATE);
}

bool http_options_apply(const http_options *options, CURL *easy, struct curl_slist **headers)
{
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    bool only_http = SET(PROTOCOLS_STR, "http,https");
#else
    bool only_http = SET(PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
    /* With both proxy options set, libcurl does not read the proxy variables. Without the empty
     * password, OpenSSL would prompt on the terminal for the password of an encrypted key. */
    const http_route *route = &options->route;
    const char *proxy = route->proxy;
    return only_http && SET(URL, options->url) && SET(PROXY, proxy != NULL ? proxy : "") &&
           SET(NOPROXY, proxy != NULL ? "" : "*") &&
           SET_IF_GIVEN(UNIX_SOCKET_PATH, route->unix_socket) &&
           set_trust(easy, CURLOPT_CAINFO, route->trusted.file, CURLOPT_CAPATH,
                     route->trusted.folder) &&
           set_trust(easy, CURLOPT_PROXY_CAINFO, route->trusted_for_proxy.file,
                     CURLOPT_PROXY_CAPATH, route->trusted_for_proxy.folder) &&
           SET_IF_GIVEN(SSLCERT, route->client_certificate) &&
           SET_IF_GIVEN(SSLKEY, route->client_key) && SET(KEYPASSWD, "") &&
           SET(USERAGENT, options->user_agent) && set_headers(options, easy, headers);
}

void http_options_close(http_options *options)
{
    buffer_free(&options->headers);
    buffer_free(&options->secrets);
    private_free(options->url);
    for (int i = 0; i < OPTIONAL_STRINGS; i++) {
        private_free(options->copies[i]);
    }
}
