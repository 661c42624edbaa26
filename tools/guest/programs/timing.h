/* Clocks, and work that is defined by the CPU time it takes. */
#include <fcntl.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <time.h>

static const int64_t MS = 1000000, SECOND = 1000000000;
static int occupy_device;

__attribute__((constructor)) static void open_occupy_device(void)
{
    occupy_device = open("/dev/occupy", O_RDONLY | O_CLOEXEC);
}

static inline int64_t clock_ns(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static inline int64_t now_ns(void) { return clock_ns(CLOCK_MONOTONIC); }

static inline void sleep_until(int64_t ns)
{
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){ns / SECOND, ns % SECOND}, NULL);
}

/* Uses this much CPU time. It spins only in a guest that lacks emulation/occupy.c. */
static inline void work_for(int64_t ns)
{
    for (int64_t end = clock_ns(CLOCK_THREAD_CPUTIME_ID) + ns; ns > 0;) {
        if (occupy_device < 0 || ioctl(occupy_device, 0, ns))
            for (volatile int i = 0; i < 2000; i++)
                ;
        ns = end - clock_ns(CLOCK_THREAD_CPUTIME_ID);
    }
}
