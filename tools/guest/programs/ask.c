/* ask SOCKET MESSAGE: sends the message with our credentials, and prints the answer.
 *
 * Starting Python to do this takes seconds under emulation, which is load enough to wake parked cores.
 */
#define _GNU_SOURCE
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: ask SOCKET MESSAGE");
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", argv[1]);
    int channel = socket(AF_UNIX, SOCK_STREAM, 0), on = 1;
    if (setsockopt(channel, SOL_SOCKET, SO_PASSCRED, &on, sizeof on) ||
        connect(channel, (struct sockaddr *)&address, sizeof address) ||
        write(channel, argv[2], strlen(argv[2])) < 0)
        err(1, "%s", argv[1]);

    char answer[4096];
    for (ssize_t size; (size = read(channel, answer, sizeof answer)) > 0;)
        fwrite(answer, 1, size, stdout);
}
