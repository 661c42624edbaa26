/* Preloaded into QEMU: its clock runs DILATION times slower, so the guest's CPUs seem that much faster.
 *
 * QEMU reads the time from CLOCK_MONOTONIC, and waits for its next timer in ppoll.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <poll.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

static int (*real_clock)(clockid_t, struct timespec *);
static int (*real_ppoll)(struct pollfd *, nfds_t, const struct timespec *, const sigset_t *);
static int64_t factor;

static int64_t to_ns(struct timespec time) { return time.tv_sec * 1000000000LL + time.tv_nsec; }
static struct timespec from_ns(int64_t ns) { return (struct timespec){ns / 1000000000, ns % 1000000000}; }

__attribute__((constructor)) static void start(void)
{
    factor = atoi(getenv("DILATION") ?: "1");
    real_ppoll = dlsym(RTLD_NEXT, "ppoll");
    real_clock = dlsym(RTLD_NEXT, "clock_gettime");
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (!real_clock) /* Another library's constructor may come before ours. */
        start();
    int failed = real_clock(clock, now);
    if (!failed && clock == CLOCK_MONOTONIC)
        *now = from_ns(to_ns(*now) / factor);
    return failed;
}

int ppoll(struct pollfd *files, nfds_t count, const struct timespec *timeout, const sigset_t *signals)
{
    struct timespec longer = from_ns(timeout ? to_ns(*timeout) * factor : 0);
    return real_ppoll(files, count, timeout ? &longer : NULL, signals);
}
