/* A long-lived process with light periodic load, which a signal turns into something else.
 *
 *   workload [THREADS [PERIOD_MS [WORK_US [THREAD_NAME]]]]
 *
 *   SIGUSR1  Every thread spins. Prints "released MS" when the mask has grown.
 *   SIGUSR2  Back to light load.
 *   SIGHUP   Forks a child, and that a grandchild. Each prints "widened PID MS" once it has every online
 *            CPU, and stays.
 *   SIGQUIT  Forks 2,000 times a second, or as fast as it can, for STORM_MS. The first STORM_STAYERS
 *            children stay. Prints "stormed FORKS MS".
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { STORM_MS = 3000, STORM_STAYERS = 50 };

static int period_ms = 200, work_us = 500;
static const char *thread_name;
static atomic_bool spinning;
static atomic_int request;

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static int allowed_cpus(void)
{
    cpu_set_t mask;
    sched_getaffinity(0, sizeof mask, &mask);
    return CPU_COUNT(&mask);
}

static void spin(double ms)
{
    for (double end = now_ms() + ms; now_ms() < end;)
        for (volatile int i = 0; i < 1000; i++)
            ;
}

static void work_once(void)
{
    spin(work_us / 1e3);
    if (!spinning)
        usleep(period_ms * 1000);
}

static void *work(void *unused)
{
    if (thread_name)
        pthread_setname_np(pthread_self(), thread_name);
    for (;;)
        work_once();
    return unused;
}

static void interrupt(int number) { (void)number; }

static void burst(pthread_t *others, int count)
{
    int before = allowed_cpus();
    double start = now_ms();
    spinning = 1;
    for (int i = 0; i < count; i++)
        pthread_kill(others[i], SIGALRM);
    while (allowed_cpus() <= before && !request)
        spin(0.5);
    if (!request)
        dprintf(1, "released %.1f\n", now_ms() - start);
}

static void stay(void)
{
    for (;;)
        pause();
}

static void fork_twice(void)
{
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    if (fork())
        return;
    double start = now_ms();
    fork();
    while (allowed_cpus() < online)
        usleep(1000);
    dprintf(1, "widened %d %.1f\n", getpid(), now_ms() - start);
    stay();
}

static void storm(void)
{
    double start = now_ms();
    int i = 0;
    for (; i < STORM_STAYERS || now_ms() < start + STORM_MS; i++) {
        if (!fork()) {
            if (i < STORM_STAYERS)
                stay();
            _exit(0);
        }
        double early_ms = start + i * 0.5 - now_ms();
        if (early_ms > 0)
            usleep(early_ms * 1000);
    }
    dprintf(1, "stormed %d %.1f\n", i, now_ms() - start);
}

static void note(int number) { request = number; }

int main(int argc, char **argv)
{
    int count = (argc > 1 ? atoi(argv[1]) : 1) - 1;
    period_ms = argc > 2 ? atoi(argv[2]) : period_ms;
    work_us = argc > 3 ? atoi(argv[3]) : work_us;
    thread_name = argc > 4 ? argv[4] : NULL;

    signal(SIGUSR1, note), signal(SIGUSR2, note), signal(SIGHUP, note), signal(SIGQUIT, note);
    signal(SIGALRM, interrupt), signal(SIGCHLD, SIG_IGN);
    pthread_t *others = calloc(count + 1, sizeof *others);
    for (int i = 0; i < count; i++) {
        pthread_create(&others[i], NULL, work, NULL);
        usleep(period_ms * 1000 / (count + 1)); /* Out of step, so that they do not queue. */
    }

    for (;;) {
        switch (atomic_exchange(&request, 0)) {
        case SIGUSR1: burst(others, count); break;
        case SIGUSR2: spinning = 0; break;
        case SIGHUP: fork_twice(); break;
        case SIGQUIT: storm(); break;
        }
        work_once();
    }
}
