/* A long-lived process with light periodic load, which a signal turns into something else.
 *
 *   workload [THREADS [PERIOD_MS [WORK_US [THREAD_NAME]]]]
 *
 *   SIGUSR1  Every thread works without a pause. Prints "released MS BEFORE" once all of them have every
 *            CPU, where BEFORE counts the CPUs that it had at the signal.
 *   SIGWINCH The same, but only as many threads work as its mask has CPUs, as in Go's runtime.
 *   SIGUSR2  Back to light load. A burst that was still waiting prints "interrupted MS BEFORE".
 *   SIGHUP   Forks a child, and that a grandchild. Each prints "widened PID MS" once it has every online
 *            CPU, and goes on with light load.
 *   SIGURG   Forks a child that executes `sleep`. Prints "launched PID".
 *   SIGQUIT  Forks 2,000 times a second, or as fast as it can, for STORM_MS. The first STORM_STAYERS
 *            children stay. Prints "stormed FORKS MS".
 */
#define _GNU_SOURCE
#include "timing.h"
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { STORM_MS = 3000, STORM_STAYERS = 50 };

static int period_ms = 200, work_us = 500;
static const char *thread_name;
static atomic_int request, all_cpus;
/* In a burst: how many threads work flat out, and how many have seen every CPU in their mask. */
static atomic_int busy_threads, released_threads, burst_number;

static double now_ms(void) { return now_ns() / 1e6; }

static int allowed_cpus(void)
{
    cpu_set_t mask;
    sched_getaffinity(0, sizeof mask, &mask);
    return CPU_COUNT(&mask);
}

static void work_once(int thread)
{
    static _Thread_local int released_in;
    work_for(work_us * 1000);
    if (thread >= busy_threads)
        usleep(period_ms * 1000);
    else if (released_in != burst_number && allowed_cpus() >= all_cpus)
        released_in = burst_number, released_threads++;
}

static void *work(void *thread)
{
    if (thread_name)
        pthread_setname_np(pthread_self(), thread_name);
    for (;;)
        work_once((intptr_t)thread);
    return NULL;
}

static void interrupt(int number) { (void)number; }

static void burst(pthread_t *threads, int count, int follows_mask)
{
    int before = allowed_cpus();
    double start = now_ms();
    all_cpus = sysconf(_SC_NPROCESSORS_CONF);
    released_threads = 0;
    burst_number++;
    while (released_threads < count && !request) {
        int allowed = allowed_cpus(), were_busy = busy_threads;
        busy_threads = follows_mask && allowed < count && allowed < all_cpus ? allowed : count;
        for (int i = were_busy ?: 1; i < busy_threads; i++)
            pthread_kill(threads[i], SIGALRM);
        work_once(0);
    }
    dprintf(1, "%s %.1f %d\n", request ? "interrupted" : "released", now_ms() - start, before);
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
}

static void launch(void)
{
    pid_t child = fork();
    if (!child)
        _exit(execlp("sleep", "sleep", "infinity", NULL));
    dprintf(1, "launched %d\n", child);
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
    int count = argc > 1 ? atoi(argv[1]) : 1;
    period_ms = argc > 2 ? atoi(argv[2]) : period_ms;
    work_us = argc > 3 ? atoi(argv[3]) : work_us;
    thread_name = argc > 4 ? argv[4] : NULL;

    signal(SIGUSR1, note), signal(SIGUSR2, note), signal(SIGHUP, note), signal(SIGQUIT, note);
    signal(SIGWINCH, note), signal(SIGURG, note), signal(SIGALRM, interrupt), signal(SIGCHLD, SIG_IGN);
    pthread_t *threads = calloc(count, sizeof *threads);
    for (intptr_t i = 1; i < count; i++) {
        pthread_create(&threads[i], NULL, work, (void *)i);
        usleep(period_ms * 1000 / count); /* Out of step, so that they do not queue. */
    }

    for (;;) {
        switch (atomic_exchange(&request, 0)) {
        case SIGUSR1: burst(threads, count, 0); break;
        case SIGWINCH: burst(threads, count, 1); break;
        case SIGUSR2: busy_threads = 0; break;
        case SIGHUP: fork_twice(); break;
        case SIGURG: launch(); break;
        case SIGQUIT: storm(); break;
        }
        work_once(0);
    }
}
