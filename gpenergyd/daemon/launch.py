"""Puts the daemon together in each of its forms, and gives the machine back however it ends."""

import gc
import logging
import select
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpenergyd.config import Config
from gpenergyd.control.controller import Controller
from gpenergyd.daemon.command import DAEMON_VARIABLE, Command
from gpenergyd.daemon.events import Events
from gpenergyd.daemon.given_back import given_back
from gpenergyd.daemon.history import HistoryKeeper
from gpenergyd.daemon.kept_file import finish_writing
from gpenergyd.daemon.launchers import LauncherKeeper
from gpenergyd.daemon.loop import Daemon, Keeper
from gpenergyd.daemon.pauses import Holds, Pauses
from gpenergyd.daemon.rhythm import RhythmKeeper
from gpenergyd.daemon.runtime import ROOT, locked, open_ledger
from gpenergyd.daemon.savings import SavingsKeeper
from gpenergyd.daemon.server import Server
from gpenergyd.daemon.systemd import Notifier
from gpenergyd.host.kernel.procfs import GONE, Procfs
from gpenergyd.host.ledger import Ledger
from gpenergyd.host.machine import Host
from gpenergyd.host.restore import restore
from gpenergyd.host.sensors.bursts import BurstWatch
from gpenergyd.host.sensors.sleep import SleepSensor
from gpenergyd.host.sensors.wakers import Wakers
from gpenergyd.host.threads.command_tree import CommandTree
from gpenergyd.model.errors import NotGivenBackError, UserError
from gpenergyd.model.savings import SavingsRecord
from gpenergyd.store import RUNTIME_DIR, STATE_DIR

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Launch:
    config: Config
    load_config: Callable[[], Config]
    runtime_dir: Path
    dry_run: bool
    notify: bool = False
    state_dir: Path = STATE_DIR
    owner: int | None = None
    """A process that the daemon does not outlive."""


def run_machine(launch: Launch) -> None:
    """Manage the whole machine until SIGTERM."""
    events = Events()
    with ExitStack() as stack:
        # Two daemons would fight over one machine, whichever folders they were given.
        if not launch.dry_run and launch.runtime_dir.resolve() != RUNTIME_DIR.resolve():
            stack.enter_context(locked(RUNTIME_DIR))
        stack.enter_context(locked(launch.runtime_dir))
        daemon = stack.enter_context(_daemon(launch, events, Procfs(), tree_only=False))
        _watch_signals(daemon, events)
        if launch.owner:
            events.when_ended(launch.owner, daemon.stop)
        try:
            daemon.run()
        except OSError as error:
            # Not the user's mistake, so systemd should start us again.
            log.exception("giving the machine back after a failure")
            raise UserError(str(error)) from None


def run_beside(launch: Launch, command: Command) -> None:
    """Start a command, and manage its tree until it ends or until SIGTERM."""
    events = Events()
    try:
        tree = CommandTree(command.pid, DAEMON_VARIABLE)
    except GONE:  # A signal has ended it already.
        return
    if tree.forks:
        events.watch(tree.forks.fileno(), tree.hear)
    with locked(launch.runtime_dir, command.pid), _daemon(launch, events, tree, tree_only=True) as daemon:
        _watch_signals(daemon, events)
        events.watch(command.pidfd, daemon.stop)
        command.start(launch.runtime_dir)
        daemon.run()
        if select.select([command.pidfd], [], [], 0)[0]:
            logging.disable(logging.INFO)  # The command has ended, so its shell is showing a prompt again.


def _watch_signals(daemon: Daemon, events: Events) -> None:
    stops = dict.fromkeys((signal.SIGTERM, signal.SIGINT, signal.SIGQUIT), daemon.stop)
    events.watch_signals({**stops, signal.SIGHUP: partial(_reload, daemon)})
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # Our caller may have blocked them.


def _reload(daemon: Daemon) -> None:
    with suppress(UserError):  # It is in the log.
        daemon.reload()


@contextmanager
def _daemon(launch: Launch, events: Events, procfs: Procfs, tree_only: bool) -> Iterator[Daemon]:
    """The caller holds the runtime folder's lock."""
    config = launch.config
    state_dir = launch.runtime_dir if tree_only or launch.dry_run else launch.state_dir
    with ExitStack() as stack:
        stack.callback(finish_writing)
        ledger = open_ledger(launch.runtime_dir, launch.dry_run)
        for problem in restore(ROOT, procfs, ledger):
            log.error("%s", problem)
        host = Host(ROOT, procfs, ledger, config, tree_only)
        keepers: list[Keeper] = [stack.enter_context(closing(LauncherKeeper(state_dir, host.tasks)))]
        rhythm = savings = None
        if not tree_only:
            seasons = stack.enter_context(closing(RhythmKeeper(state_dir)))
            savings = stack.enter_context(closing(SavingsKeeper(state_dir, host.meter)))
            keepers += [seasons, savings]
            rhythm = seasons.rhythm
        record = savings.record if savings else SavingsRecord()
        history = stack.enter_context(closing(HistoryKeeper(state_dir, record)))
        # Registered after the keepers, so that the machine is back before anything waits for a disk.
        stack.callback(_release, host, ledger, events)
        notifier = Notifier(launch.notify)
        stack.callback(notifier.stopping)
        daemon = Daemon(
            config=config,
            load_config=launch.load_config,
            host=host,
            controller=Controller(host.topology, config, rhythm=rhythm),
            keepers=keepers,
            savings=savings,
            history=history,
            bursts=stack.enter_context(closing(BurstWatch(ROOT))),
            sleep=SleepSensor(ROOT),
            wakers=Wakers(ROOT, procfs),
            pauses=Pauses(state_dir),
            holds=Holds(launch.runtime_dir, procfs, events),
            events=events,
            notifier=notifier,
        )
        stack.callback(daemon.close)
        stack.enter_context(closing(Server(launch.runtime_dir, events, daemon.serve)))
        gc.freeze()  # What start-up made lasts, so no collection need ever walk it.
        yield daemon


def _release(host: Host, ledger: Ledger, events: Events) -> None:
    for descriptor in host.handlers():
        events.unwatch(descriptor)
    changed = given_back(ledger, host.tasks.repinned_threads)
    if problems := host.release():
        raise NotGivenBackError(problems)
    log.info("stopped, %s", f"and gave back {changed}" if changed else "with nothing to give back")
