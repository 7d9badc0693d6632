#include "export/http/options.h"

#include <stdio.h>
#include <stdlib.h>

static bool copy_options(http_options *options, const http_target *target, const char *version)
{
    const http_route *route = target->route;
    char user_agent[128];
    snprintf(user_agent, sizeof user_agent, "ddprof-native/%s", version);
    const char *given[OPTIONS] = {
        [OPTION_UNIX_SOCKET] = route->unix_socket,
        [OPTION_PROXY] = route->proxy,
        [OPTION_CLIENT_CERTIFICATE] = route->client_certificate,
        [OPTION_CLIENT_KEY] = route->client_key,
        [OPTION_USER_AGENT] = user_agent,
        [OPTION_CA_FILE] = route->trusted.file,
        [OPTION_CA_FOLDER] = route->trusted.folder,
        [OPTION_PROXY_CA_FILE] = route->trusted_for_proxy.file,
        [OPTION_PROXY_CA_FOLDER] = route->trusted_for_proxy.folder,
    };
    for (int i = 0; i < OPTIONS; i++) {
        options->texts[i] = given[i] != NULL ? strdup(given[i]) : NULL;
        if (given[i] != NULL && options->texts[i] == NULL) {
            return false;
        }
    }
    char *url;
    if (asprintf(&url, "%s%s", route->url, target->path) < 0) {
        return false;
    }
    options->texts[OPTION_URL] = url;
    return true;
}

static bool add_header(http_options *options, const char *header)
{
    struct curl_slist *longer = curl_slist_append(options->headers, header);
    if (longer != NULL) {
        options->headers = longer;
    }
    return longer != NULL;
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
        lookup_prepare(route->host);
    }
    return copy_options(options, target, version) &&
           add_headers(options, target->headers, route->headers) &&
           buffer_append(&options->secrets, route->secrets.bytes, route->secrets.size);
}

#define SET(option, value) (curl_easy_setopt(easy, CURLOPT_##option, (value)) == CURLE_OK)
#define SET_IF_GIVEN(option, which)                                                                \
    (options->texts[which] == NULL || SET(option, options->texts[which]))

/* Both are set even if NULL, so that no authority is trusted but those that were named. A TLS
 * library that knows nothing of folders keeps its own file, if it is given no other. */
static bool set_trust(CURL *easy, CURLoption file_option, const char *file,
                      CURLoption folder_option, const char *folder)
{
    bool has_folder = (file != NULL || folder != NULL) &&
                      curl_easy_setopt(easy, folder_option, folder) == CURLE_OK;
    return (file == NULL && !has_folder) || curl_easy_setopt(easy, file_option, file) == CURLE_OK;
}

bool http_options_apply(const http_options *options, CURL *easy)
{
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    bool only_http = SET(PROTOCOLS_STR, "http,https");
#else
    bool only_http = SET(PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
    /* With both proxy options set, libcurl does not look for their variables. Without the empty
     * password, OpenSSL would ask the terminal for that of an encrypted key. */
    const char *proxy = options->texts[OPTION_PROXY];
    return only_http && SET(URL, options->texts[OPTION_URL]) &&
           SET(PROXY, proxy != NULL ? proxy : "") && SET(NOPROXY, proxy != NULL ? "" : "*") &&
           SET_IF_GIVEN(UNIX_SOCKET_PATH, OPTION_UNIX_SOCKET) &&
           set_trust(easy, CURLOPT_CAINFO, options->texts[OPTION_CA_FILE], CURLOPT_CAPATH,
                     options->texts[OPTION_CA_FOLDER]) &&
           set_trust(easy, CURLOPT_PROXY_CAINFO, options->texts[OPTION_PROXY_CA_FILE],
                     CURLOPT_PROXY_CAPATH, options->texts[OPTION_PROXY_CA_FOLDER]) &&
           SET_IF_GIVEN(SSLCERT, OPTION_CLIENT_CERTIFICATE) &&
           SET_IF_GIVEN(SSLKEY, OPTION_CLIENT_KEY) && SET(KEYPASSWD, "") &&
           SET_IF_GIVEN(USERAGENT, OPTION_USER_AGENT) && SET(HTTPHEADER, options->headers) &&
           SET(HEADEROPT, (long)CURLHEADER_SEPARATE);
}

void http_options_close(http_options *options)
{
    curl_slist_free_all(options->headers);
    buffer_free(&options->secrets);
    for (int i = 0; i < OPTIONS; i++) {
        free(options->texts[i]);
    }
}
