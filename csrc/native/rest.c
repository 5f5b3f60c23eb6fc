#include "rest.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

/* OpenSSL's X509_V_ERR_* numbers, restated so that the build needs no OpenSSL headers. */
#define VERIFY_NOT_YET_VALID 9
#define VERIFY_EXPIRED 10

/*
 * libcurl 7.62 merged these two codes into the second, and gave that the first one's name. They
 * are numbers here, so that they mean the same whichever release we are built with or run on.
 */
#define CODE_PEER_REJECTED_BEFORE_7_62 51
#define CODE_PEER_REJECTED 60

struct rest_handle {
    CURL *curl;
    char *body;
    size_t length, capacity, limit;
    bool too_large;
    long retry_after;
    char detail[CURL_ERROR_SIZE];
};

static size_t collect(char *data, size_t size, size_t count, void *context)
{
    struct rest_handle *handle = context;
    size_t added = size * count;

    if (added == 0)
        return 0;
    if (added > handle->limit - handle->length) {
        handle->too_large = true;
        return 0;
    }
    if (handle->length + added > handle->capacity) {
        size_t capacity = 2 * (handle->length + added);
        char *body = realloc(handle->body, capacity);

        if (!body)
            return 0;
        handle->body = body;
        handle->capacity = capacity;
    }
    memcpy(handle->body + handle->length, data, added);
    handle->length += added;
    return added;
}

/* The value is seconds or an HTTP date. Anything else, like a date in the past, gives 0. */
static long parse_retry_after(const char *value)
{
    char *end;
    long seconds = strtol(value, &end, 10);

    if (end[strspn(end, " \t\r\n")] != '\0')
        seconds = (long)(curl_getdate(value, NULL) - time(NULL));
    return seconds > 0 ? seconds : 0;
}

/* libcurl reads Retry-After itself only from 7.66, and its releases disagree on odd values. */
static size_t read_header(char *line, size_t size, size_t count, void *context)
{
    static const char name[] = "Retry-After:";
    struct rest_handle *handle = context;
    size_t length = size * count;
    char text[128]; /* `line` has no closing NUL */

    snprintf(text, sizeof text, "%.*s", (int)length, line);
    if (strncasecmp(text, name, strlen(name)) == 0)
        handle->retry_after = parse_retry_after(text + strlen(name));
    return length;
}

bool rest_init(void)
{
    return curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
}

struct rest_handle *rest_open(const char *ca, const char *cert, const char *key, bool verify)
{
    struct rest_handle *handle = calloc(1, sizeof(*handle));
    if (!handle)
        return NULL;
    CURL *curl = handle->curl = curl_easy_init();
    if (!curl || curl_easy_setopt(curl, CURLOPT_PROXY, "") ||
        curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L) ||
        curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L) ||
        /* Recent releases would resolve even "%2E%2E" in a record's name as a path step. */
        curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L) ||
        curl_easy_setopt(curl, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2) ||
        curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, verify ? 1L : 0L) ||
        curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, verify ? 2L : 0L) ||
        curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, handle->detail) ||
        curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect) ||
        curl_easy_setopt(curl, CURLOPT_WRITEDATA, handle) ||
        curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, read_header) ||
        curl_easy_setopt(curl, CURLOPT_HEADERDATA, handle) ||
        curl_easy_setopt(curl, CURLOPT_SSLCERT, cert) ||
        curl_easy_setopt(curl, CURLOPT_SSLKEY, key) ||
        /* An encrypted key must fail, not ask for its passphrase on the terminal. */
        curl_easy_setopt(curl, CURLOPT_KEYPASSWD, "") ||
        (ca && curl_easy_setopt(curl, CURLOPT_CAINFO, ca))) {
        rest_close(handle);
        return NULL;
    }
    /*
     * libcurl may have a CA folder built in, which it would trust beside the site's own CA. In
     * 8.21, NULL restores that folder, so name a path under which no file can exist. This fails
     * only if the TLS library takes no CA folder at all.
     */
    if (ca)
        curl_easy_setopt(curl, CURLOPT_CAPATH, "/dev/null");
    return handle;
}

void rest_close(struct rest_handle *handle)
{
    if (!handle)
        return;
    curl_easy_cleanup(handle->curl);
    free(handle->body);
    free(handle);
}

static long number_info(struct rest_handle *handle, CURLINFO what)
{
    long value = 0;

    curl_easy_getinfo(handle->curl, what, &value);
    return value;
}

static enum rest_failure classify_verification(struct rest_handle *handle)
{
    long result = number_info(handle, CURLINFO_SSL_VERIFYRESULT);

    if (result == VERIFY_EXPIRED)
        return REST_SERVER_CERT_EXPIRED;
    if (result == VERIFY_NOT_YET_VALID)
        return REST_SERVER_CERT_NOT_YET_VALID;
    if (strstr(handle->detail, "subject name"))
        return REST_SERVER_CERT_WRONG_NAME;
    return REST_SERVER_CERT_UNTRUSTED;
}

/*
 * In TLS 1.3 the server checks the client's certificate after the client has finished the
 * handshake. A rejection therefore shows as a failed read: a TLS alert, or a closed connection.
 */
static enum rest_failure classify_broken(struct rest_handle *handle, CURLcode code)
{
    const char *alert = strstr(handle->detail, "alert ");
    curl_off_t handshake_time = 0;

    if (alert && (strstr(alert, "certificate") || strstr(alert, "unknown ca") ||
                  strstr(alert, "access denied") || strstr(alert, "decrypt error")))
        return REST_CLIENT_CERT_REJECTED;
    if (code == CURLE_SSL_CONNECT_ERROR)
        return REST_HANDSHAKE;
    curl_easy_getinfo(handle->curl, CURLINFO_APPCONNECT_TIME_T, &handshake_time);
    if (handshake_time && number_info(handle, CURLINFO_NUM_CONNECTS) &&
        !number_info(handle, CURLINFO_HEADER_SIZE))
        return REST_CLOSED_AFTER_HANDSHAKE;
    return REST_DROPPED;
}

static enum rest_failure classify(struct rest_handle *handle, CURLcode code)
{
    switch ((int)code) {
    case CURLE_OK: return REST_OK;
    case CURLE_COULDNT_RESOLVE_HOST: return REST_NAME_NOT_FOUND;
    case CURLE_COULDNT_CONNECT:
        return number_info(handle, CURLINFO_OS_ERRNO) == ECONNREFUSED ? REST_REFUSED
                                                                      : REST_UNREACHABLE;
    case CURLE_OPERATION_TIMEDOUT: return REST_TIMED_OUT;
    case CODE_PEER_REJECTED_BEFORE_7_62:
    case CODE_PEER_REJECTED: return classify_verification(handle);
    case CURLE_SSL_CERTPROBLEM: return REST_CLIENT_CERT_UNUSABLE;
    case CURLE_BAD_FUNCTION_ARGUMENT: /* recent releases' code for a key that they cannot load */
        return strstr(handle->detail, "private key") ? REST_CLIENT_CERT_UNUSABLE : REST_OTHER;
    case CURLE_SSL_CACERT_BADFILE: return REST_CA_UNUSABLE;
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR: return classify_broken(handle, code);
    default: return handle->too_large ? REST_TOO_LARGE : REST_OTHER;
    }
}

static CURLcode perform(CURL *curl, const char *method, const char *url, char **headers,
                        const char *body, long timeout_ms)
{
    struct curl_slist *list = NULL;
    CURLcode code = CURLE_OK;

    for (; *headers && !code; headers++) {
        struct curl_slist *longer = curl_slist_append(list, *headers);

        if (longer)
            list = longer;
        else
            code = CURLE_OUT_OF_MEMORY;
    }
    if (!code)
        code = body ? curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body)
                    : curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
    if (!code && !(code = curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method)) &&
        !(code = curl_easy_setopt(curl, CURLOPT_URL, url)) &&
        !(code = curl_easy_setopt(curl, CURLOPT_HTTPHEADER, list)) &&
        !(code = curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, timeout_ms)))
        code = curl_easy_perform(curl);
    /* libcurl keeps these two pointers, and up to 7.64 reads the body again even for a GET. */
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, NULL);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, NULL);
    curl_slist_free_all(list);
    return code;
}

enum rest_failure rest_request(struct rest_handle *handle, const char *method, const char *url,
                               char **headers, const char *body, long timeout_ms, size_t max_reply,
                               struct rest_reply *reply)
{
    handle->length = 0;
    handle->limit = max_reply;
    handle->too_large = false;
    handle->retry_after = 0;
    handle->detail[0] = '\0';
    CURLcode code = perform(handle->curl, method, url, headers, body, timeout_ms);
    reply->status = number_info(handle, CURLINFO_RESPONSE_CODE);
    reply->retry_after = handle->retry_after;
    reply->body = handle->length ? handle->body : "";
    reply->length = handle->length;
    reply->detail = handle->detail[0] ? handle->detail : curl_easy_strerror(code);
    return classify(handle, code);
}
