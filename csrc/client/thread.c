#include "thread.h"

#include <pthread.h>
#include <signal.h>

/* A thread's default stack follows `ulimit -s`, which job scripts often set to many gigabytes. */
#define STACK_SIZE (1024 * 1024)

/* With signals blocked, the thread takes none of the program's and libmunge raises no SIGPIPE. */
int slingshot_start_thread(void *(*work)(void *), void *argument)
{
    pthread_t thread;
    pthread_attr_t attributes;
    sigset_t all, before;

    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, &attributes, work, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}
