"""The services of each mix, and the requests that they get."""

from dataclasses import dataclass, replace

from tools.guest.lab.lab import FILES

ENTRYPOINT = f"{FILES}/entrypoint.sh"


@dataclass(frozen=True)
class Program:
    name: str
    command: str = ""
    """Runs it in the foreground."""
    unit: str = ""
    """Debian's unit, which is preferred outside containers."""
    request: str = ""
    """The arguments of programs/requests.c. Without any, it serves only other programs."""
    rate: float = 0
    """Requests a second."""
    first: str = ""
    """A command to repeat until it succeeds, before any request."""


def _get(port: int) -> str:
    return f"ask {port} 'GET / HTTP/1.0|Host: localhost||' hello"


def _as(user: str) -> str:
    return f"setpriv --reuid {user} --regid {user} --init-groups"


SERVER_MIX = (
    Program("php", "php-fpm8.2 --nodaemonize", "php8.2-fpm"),
    Program("nginx", "nginx -g 'daemon off;'", "nginx", _get(8000), 20),
    Program(
        "postgresql",
        f"{_as('postgres')} /usr/lib/postgresql/15/bin/postgres -D /etc/postgresql/15/main",
        "postgresql@15-main",
        "query 5432",
        40,
        first="/usr/lib/postgresql/15/bin/pgbench -iq -h 127.0.0.1 -U postgres postgres",
    ),
    Program(
        "redis",
        "redis-server --bind 127.0.0.1 --dir /tmp",
        "redis-server",
        "ask 6379 'INCR hits|QUIT|' :",
        40,
        first="redis-cli BGSAVE",
    ),
    Program(
        "memcached", "memcached -u memcache -l 127.0.0.1", "memcached", "ask 11211 'get key|quit|' END", 40
    ),
    Program("gunicorn", "gunicorn --workers 4 --bind 127.0.0.1:8001 server:app", request=_get(8001), rate=10),
    Program("node", "node server.js", request=_get(8002), rate=20),
    Program("java", "java Server", request=_get(8003), rate=20),
)
OTHER_MIX = (
    Program("apache", unit="apache2", request=_get(8100), rate=30),
    Program("haproxy", unit="haproxy", request=_get(8101), rate=30),
    Program("caddy", unit="caddy", request=_get(8102), rate=30),
    Program("beanstalkd", unit="beanstalkd", request="ask 11300 'list-tubes|quit|' default", rate=40),
    Program("ruby", "ruby server.rb", request=_get(8104), rate=15),
)


def with_fixed_jvm(programs: tuple[Program, ...], cpus: int) -> tuple[Program, ...]:
    """The same, but a JVM is told how many CPUs to count. The daemon may then re-pin it."""
    fixed = f"java -XX:ActiveProcessorCount={cpus} "
    return tuple(replace(each, command=each.command.replace("java ", fixed)) for each in programs)
