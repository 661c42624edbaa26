/* observe PID SETTLE SECONDS: waits SETTLE seconds, and then watches the cores and a process's mask.
 *
 * Prints paragraphs: the time at its start; the time and /proc/sleepy after settling; the CPUs in the mask,
 * ten times a second; the time and /proc/sleepy at the end. Times are in nanoseconds. It stays on CPU 0 and
 * prints only at the end, so that it wakes no parked core.
 */
#define _GNU_SOURCE
#include "timing.h"
#include <err.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

static void print_cores(void)
{
    FILE *cores = fopen("/proc/sleepy", "r");
    if (!cores)
        err(1, "/proc/sleepy");
    printf("\n%ld\n", now_ns());
    for (int letter; (letter = getc(cores)) != EOF;)
        putchar(letter);
    fclose(cores);
}

int main(int argc, char **argv)
{
    static char output[1 << 20];
    if (argc != 4)
        errx(2, "usage: observe PID SETTLE SECONDS");
    setvbuf(stdout, output, _IOFBF, sizeof output);
    cpu_set_t mask = {0};
    CPU_SET(0, &mask);
    sched_setaffinity(0, sizeof mask, &mask);

    int64_t time = now_ns();
    printf("%ld\n", time);
    sleep_until(time += atof(argv[2]) * SECOND);
    print_cores();
    putchar('\n');
    for (int64_t end = time + atof(argv[3]) * SECOND; time < end;) {
        sleep_until(time += 100 * MS);
        if (sched_getaffinity(atoi(argv[1]), sizeof mask, &mask))
            err(1, "process %s", argv[1]);
        printf("%d\n", CPU_COUNT(&mask));
    }
    print_cores();
}
