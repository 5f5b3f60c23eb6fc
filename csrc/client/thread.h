/* Threads that are safe to start inside somebody else's program. */
#pragma once

/* Starts a detached thread that takes no signals. Returns 0, or an errno value. */
int slingshot_start_thread(void *(*work)(void *), void *argument);
