"""The subprocess that learns the rhythm: a History on standard input, an Outlook on standard output."""

import os
import sys


def main() -> None:
    # Before the imports, which are most of the work. Absolute, because the service starts above normal.
    os.setpriority(os.PRIO_PROCESS, 0, 19)
    import msgspec

    from gpenergyd.control.migrator.outlook import History, learn_outlook

    history = msgspec.json.decode(sys.stdin.buffer.read(), type=History)
    sys.stdout.buffer.write(msgspec.json.encode(learn_outlook(history)))


if __name__ == "__main__":
    main()
