/* Serves requests that arrive on schedule whether or not earlier ones are done, and prints each latency.
 *
 *   requests THREADS SECONDS PER_SECOND FAN_OUT WORK_MS
 *
 * A request is FAN_OUT tasks of WORK_MS of CPU time each, and ends with the last of them. Single tasks
 * arrive at random (Poisson); fans arrive evenly, as a periodic job's do. The schedule is the same every run.
 */
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long fan_out, tasks;
static double work, *arrival, *finish;
static atomic_long next_task;

static double now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void *serve(void *unused)
{
    for (long task; (task = next_task++) < tasks;) {
        double due = arrival[task / fan_out];
        struct timespec until = {(time_t)due, (long)(fmod(due, 1) * 1e9)};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
        for (double end = now(CLOCK_THREAD_CPUTIME_ID) + work; now(CLOCK_THREAD_CPUTIME_ID) < end;)
            for (volatile int i = 0; i < 2000; i++)
                ;
        finish[task] = now(CLOCK_MONOTONIC);
    }
    return unused;
}

int main(int argc, char **argv)
{
    if (argc != 6)
        return 2;
    int threads = atoi(argv[1]);
    double rate = atof(argv[3]), time = now(CLOCK_MONOTONIC) + 0.1;
    long requests = atof(argv[2]) * rate;
    fan_out = atol(argv[4]), tasks = requests * fan_out, work = atof(argv[5]) / 1e3;
    arrival = calloc(requests, sizeof *arrival), finish = calloc(tasks, sizeof *finish);
    for (long i = 0; i < requests; i++)
        arrival[i] = time += (fan_out > 1 ? 0.9 + 0.2 * drand48() : -log(1 - drand48())) / rate;

    pthread_t pool[threads];
    for (int i = 0; i < threads; i++)
        pthread_create(&pool[i], NULL, serve, NULL);
    for (int i = 0; i < threads; i++)
        pthread_join(pool[i], NULL);
    for (long i = 0; i < requests; i++) {
        double last = 0;
        for (long task = i * fan_out; task < (i + 1) * fan_out; task++)
            last = fmax(last, finish[task]);
        printf("%.4f\n", (last - arrival[i]) * 1e3);
    }
}
