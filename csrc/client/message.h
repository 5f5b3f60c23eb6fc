/* The key=value lines of docs/api.md. Nothing here does I/O or trusts its input. */
#pragma once

#include "slingshot_client.h"

#define SLINGSHOT_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define SLINGSHOT_REASON_SIZE (512 + 1)
#define SLINGSHOT_CODE_SIZE 32

/* A value inside a message: not NUL-terminated, and NULL if its key is absent. */
struct slingshot_value {
    const char *text;
    size_t length;
};

struct slingshot_reply {
    enum slingshot_status status;
    bool working; /* not the reply yet: the daemon only says that it has the request */
    bool passing; /* a refusal that waiting may mend */
    char code[SLINGSHOT_CODE_SIZE];
    char reason[SLINGSHOT_REASON_SIZE];
    struct slingshot_grant grant;
};

/* Whether this is UTF-8 without control characters. */
bool slingshot_is_text(const char *text, size_t length);

/* Copy as much as fits, leaving out all but printable ASCII. */
void slingshot_copy_printable(char *out, size_t size, const char *text, size_t length);

/* Decimal digits only. */
bool slingshot_parse_number(const char *text, size_t length, uint32_t *number);

/* The same for a string, which may be NULL. */
bool slingshot_number(const char *string, uint32_t *number);

/* Whether every line is well formed. The functions below need a message that is. */
bool slingshot_is_message(const char *message, size_t length);

/* A repeated key counts as absent, and sets *repeated. */
struct slingshot_value slingshot_find(const char *message, size_t length, const char *key,
                                      bool *repeated);

/* Whether `key` appears once, with this value. */
bool slingshot_has(const char *message, size_t length, const char *key, const char *value);

/* Returns false, and wipes *grant, if one of its keys is missing, repeated or too long. */
bool slingshot_read_grant(const char *message, size_t length, struct slingshot_grant *grant);

/* Returns NULL, or what is wrong with the reply. Only a grant request may be `granted`. */
const char *slingshot_parse_reply(const char *message, size_t length, const char *nonce,
                                  bool to_grant, struct slingshot_reply *reply);
