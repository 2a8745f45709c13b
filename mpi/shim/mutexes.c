/* The kernel looks up the owner of a mutex that inherits priority by its id, which a restored thread has lost.
 * An ordinary mutex differs only in how real-time threads are scheduled. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>

int pthread_mutexattr_setprotocol(pthread_mutexattr_t *attributes, int protocol) {
    int (*set)(pthread_mutexattr_t *, int) = dlsym(RTLD_NEXT, "pthread_mutexattr_setprotocol");
    return set(attributes, protocol == PTHREAD_PRIO_INHERIT ? PTHREAD_PRIO_NONE : protocol);
}
