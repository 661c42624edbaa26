/* An open loop: requests fall due on schedule, whether or not earlier ones are done.
 *
 *   requests THREADS work MS FAN_OUT      A request is FAN_OUT tasks, each of MS of CPU time.
 *   requests THREADS ask PORT TEXT REPLY  Connects, sends TEXT with | for a line's end, and expects REPLY.
 *   requests THREADS query PORT           The query of `pgbench -S`, on a PostgreSQL connection a thread.
 *
 * Each line of input sets the requests a second; it starts at 0. Each task prints "DUE_NS LATENCY_NS",
 * with -1 for a failure, and a line of input flushes those. Single tasks arrive at random (Poisson), and
 * fans evenly, as a periodic job's do. The schedule is the same every time.
 */
#define _GNU_SOURCE
#include "timing.h"
#include <arpa/inet.h>
#include <err.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_THREADS = 1024, PGBENCH_ROWS = 100000 };

static char **arguments;
static bool (*perform)(int thread);
static int fan_out = 1, databases[MAX_THREADS];
static double rate;
static int64_t last_due, tasks;
static pthread_mutex_t schedule = PTHREAD_MUTEX_INITIALIZER;

static bool work(int thread)
{
    work_for(atof(arguments[0]) * MS);
    return true;
}

static int dial(void)
{
    struct sockaddr_in server = {AF_INET, htons(atoi(arguments[0])), {htonl(INADDR_LOOPBACK)}};
    int channel = socket(AF_INET, SOCK_STREAM, 0);
    connect(channel, (struct sockaddr *)&server, sizeof server); /* A failure shows at the first write. */
    return channel;
}

/* Sends a message, and reads until `last` has come or, without one, to the end. */
static bool exchange(int channel, const char *message, int size, const char *expected, const char *last)
{
    char reply[8192];
    ssize_t length = 0, more = write(channel, message, size);
    while (more > 0 && !(last && memmem(reply, length, last, strlen(last))))
        if ((more = read(channel, reply + length, sizeof reply - length)) > 0)
            length += more;
    return memmem(reply, length, expected, strlen(expected));
}

static bool ask(int thread)
{
    char message[2 * strlen(arguments[1])], *end = message;
    for (char *letter = arguments[1]; *letter; letter++)
        end = *letter == '|' ? mempcpy(end, "\r\n", 2) : mempcpy(end, letter, 1);
    int channel = dial();
    bool answered = exchange(channel, message, end - message, arguments[2], NULL);
    close(channel);
    return answered;
}

static bool query(int thread)
{
    /* PostgreSQL's protocol 3.0. Every answer ends with ReadyForQuery: a length of 5, and I for idle. */
    static const char login[] = "\0\0\0\x17\0\3\0\0user\0postgres\0", ready[] = "\5I";
    if (!databases[thread])
        exchange(databases[thread] = dial(), login, sizeof login, ready, ready);
    char message[128] = "Q";
    int size = 6 + sprintf(message + 5, "SELECT abalance FROM pgbench_accounts WHERE aid = %ld",
                           1 + random() % PGBENCH_ROWS);
    message[4] = size - 1;
    if (exchange(databases[thread], message, size, "SELECT 1", ready))
        return true;
    close(databases[thread]);
    databases[thread] = 0;
    return false;
}

static int64_t next_due(void)
{
    pthread_mutex_lock(&schedule);
    if (tasks++ % fan_out == 0)
        last_due += SECOND * (fan_out > 1 ? 0.9 + 0.2 * drand48() : -log(1 - drand48())) / rate;
    int64_t due = last_due;
    pthread_mutex_unlock(&schedule);
    return due;
}

static void *serve(void *thread)
{
    for (;;) {
        int64_t due = next_due();
        sleep_until(due);
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
        printf("%ld %ld\n", due, perform((intptr_t)thread) ? now_ns() - due : -1);
        pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc == 5 && !strcmp(argv[2], "work"))
        perform = work, fan_out = atoi(argv[4]);
    else if (argc == 6 && !strcmp(argv[2], "ask"))
        perform = ask;
    else if (argc == 4 && !strcmp(argv[2], "query"))
        perform = query;
    if (!perform || atoi(argv[1]) > MAX_THREADS)
        errx(2, "usage: requests THREADS {work MS FAN_OUT | ask PORT TEXT REPLY | query PORT}");
    arguments = argv + 3;
    signal(SIGPIPE, SIG_IGN);

    pthread_t pool[MAX_THREADS];
    intptr_t running = 0;
    for (double wanted; scanf("%lf", &wanted) == 1;) {
        if (running && wanted > 0) { /* Starting the threads anew would be a burst of its own. */
            pthread_mutex_lock(&schedule);
            rate = wanted;
            pthread_mutex_unlock(&schedule);
            continue;
        }
        for (int i = 0; i < running; i++)
            pthread_cancel(pool[i]);
        while (running)
            pthread_join(pool[--running], NULL);
        fflush(stdout);
        rate = wanted, tasks = 0, last_due = now_ns();
        srand48(atoi(arguments[0])); /* Clients of different ports are then out of step. */
        for (; rate > 0 && running < atoi(argv[1]); running++)
            pthread_create(&pool[running], NULL, serve, (void *)running);
    }
}
