"""The daemon: one loop that owns the state and the ledger, and never blocks."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Protocol

from gpenergyd.config import Config
from gpenergyd.control.controller import Controller
from gpenergyd.daemon.events import Events
from gpenergyd.daemon.history import HistoryKeeper
from gpenergyd.daemon.inquiry import Inquiry
from gpenergyd.daemon.metrics import Metrics
from gpenergyd.daemon.pauses import Holds, Pauses
from gpenergyd.daemon.protocol import Request
from gpenergyd.daemon.report import Report
from gpenergyd.daemon.savings import SavingsKeeper, idle_conditions
from gpenergyd.daemon.server import Client
from gpenergyd.daemon.sleep_watch import SleepWatch
from gpenergyd.daemon.systemd import Notifier
from gpenergyd.host.machine import Host
from gpenergyd.host.sensors.bursts import BurstWatch
from gpenergyd.host.sensors.sleep import Sleep, SleepSensor
from gpenergyd.host.sensors.wakers import Wakers
from gpenergyd.model.cpus import NO_CPUS, CpuSet
from gpenergyd.model.errors import NotGivenBackError, UserError, as_user_error
from gpenergyd.model.plan import Plan
from gpenergyd.model.sample import Sample
from gpenergyd.model.savings import SavingsRecord
from gpenergyd.model.status import Mode, Status

log = logging.getLogger(__name__)


class Keeper(Protocol):
    """Stores something that the Controller learns."""

    def after_tick(self, sample: Sample) -> None: ...

    def close(self) -> None: ...


class Daemon:
    def __init__(
        self,
        *,
        config: Config,
        load_config: Callable[[], Config],
        host: Host,
        controller: Controller,
        keepers: Sequence[Keeper],
        savings: SavingsKeeper | None = None,
        history: HistoryKeeper,
        bursts: BurstWatch,
        sleep: SleepSensor,
        wakers: Wakers,
        pauses: Pauses,
        holds: Holds,
        events: Events,
        notifier: Notifier,
    ) -> None:
        self._config, self._load_config = config, load_config
        self._host, self._controller, self._keepers, self._bursts = host, controller, keepers, bursts
        self._savings, self._history = savings, history
        self._pauses, self._holds, self._events, self._notifier = pauses, holds, events, notifier
        self._sleep = SleepWatch(sleep, lambda: host.topology, events.now, self._slept)
        self._deep_sleep: float | None = None
        self._trial_pid: int | None = None
        self._inquiry = Inquiry(wakers, lambda: host.tasks.table.in_scope.values(), config, events.now)
        self._metrics = Metrics(config.metrics)
        self._report = Report(controller.plan, "managing" if controller.plan.enforce else "observing")
        self._given_back = ""
        self._awaiting_whole: list[tuple[Client, Request]] = []
        self._next_tick = round(events.now() + config.predictor.tick, 1)  # On the grid of the burst watch.
        self._running = True
        for descriptor, handler in host.handlers().items():
            events.watch(descriptor, handler)

    def run(self) -> None:
        """Until `stop`."""
        self._follow(self._controller.plan)
        self._notifier.ready()
        due = 0.0
        while self._running:
            # Nine wake-ups in ten are polls that find nothing. With cold caches, each line of theirs counts.
            stirred = self._events.wait(until=min(due, self._bursts.due))
            now = self._events.now()
            if now >= self._bursts.due and (demand := self._bursts.look(now, self._host.hotplug_threads)):
                self._report.bursts += 1
                self._history.burst()
                self._follow(self._controller.burst(now, demand))
                stirred = True
            if stirred or now >= due:
                due = self._work(now)

    def _work(self, now: float) -> float:
        """Tick if it is time, and do a slice of other work. Returns when to come again."""
        sleep, inquiry = self._sleep.job, self._inquiry.job
        if now >= self._next_tick:
            # The forecast counts ticks, so they keep to a grid. After a stall, a new grid begins.
            tick = self._config.predictor.tick
            self._next_tick = (self._next_tick if now < self._next_tick + tick / 2 else now) + tick
            self.tick()
        if now >= self._host.due:
            self._host.work()
        elif now >= sleep.due:
            sleep.work()
            if self._sleep.awake:
                self._inquiry.find_culprits()
        elif now >= inquiry.due:
            inquiry.work()
        while self._awaiting_whole and not self._is_giving_back:
            self._confirm(*self._awaiting_whole.pop())
        self._notifier.feed_watchdog(now)
        return min(self._next_tick, self._host.due, self._notifier.due, sleep.due, inquiry.due)

    def tick(self) -> None:
        sample, sampled_cpus = self._host.sample(), self._host.topology.cpus
        self._host.review()
        if self._savings and sample:
            self._savings.follow(self._host.meter, idle_conditions(sample, self._config))
            self._controller.experiment = self._savings.experiment
        plan = self._controller.reconfigure(self._host.topology, self._config)
        if sample and sampled_cpus == self._host.topology.cpus:
            if self._deep_sleep is not None:
                sample, self._deep_sleep = replace(sample, deep_sleep=self._deep_sleep), None
            plan = self._controller.step(sample)
            self._report.sampled(sample, plan)
            for keeper in self._keepers:
                keeper.after_tick(sample)
        self._follow(plan)

    def _slept(self, seconds: float, cpus: Mapping[int, Sleep], parked: CpuSet) -> None:
        self._history.slept(seconds, cpus, parked)
        # Without idle states, a CPU does not sleep deeply.
        if shares := [cpus[cpu].deep or 0.0 for cpu in parked & cpus.keys()]:
            self._deep_sleep = fmean(shares)

    def stop(self) -> None:
        self._running = False

    def close(self) -> None:
        self._metrics.close()

    def reload(self) -> None:
        """Raises UserError, with the old settings still in force."""
        try:
            config = self._load_config()
        except UserError as error:
            log.error("not reloaded, so the old settings stay in force: %s", error)
            raise type(error)(f"{error}. The old settings stay in force") from None
        self._config = config
        self._next_tick = min(self._next_tick, self._events.now() + config.predictor.tick)
        self._metrics.reconfigure(config.metrics)
        self._host.configure(config)
        self._follow(self._controller.reconfigure(self._host.topology, config))
        log.info("reloaded the settings")

    def serve(self, client: Client, request: Request) -> None:
        match request.command:
            case "status" | "top":
                self._inquiry.note_interest()
                return self._sleep.when_fresh(lambda: client.answer(self._status(request.command == "top")))
            case "history":
                return client.answer(self._history.history())
            case "why":
                return self._inquiry.ask(client.answer)
            case "config":
                return client.answer(self._config)
            case "savings":
                return client.answer(self._savings.record if self._savings else SavingsRecord())
            case "reload":
                self.reload()
            case "resume" | "pause":
                pausing = request.command == "pause"
                stored = self._pauses.pause(request.seconds) if pausing else self._pauses.resume()
                self._events.when_done(stored, partial(self._confirm, client, request, stored))
                return self._follow(self._controller.plan)
            case "hold":
                self._holds.add(client.pid)
            case "trial":
                self._follow_trial(client.pid, request.parks)
        self._follow(self._controller.plan)
        return self._confirm(client, request)

    def _follow_trial(self, pid: int, parks: bool | None) -> None:
        """A trial belongs to one process, and ends with it at the latest."""
        if self._trial_pid is None and parks is not None:
            if self._host.is_dry_run:
                raise UserError("a dry run cannot try parking. Stop it first")
            self._events.when_ended(pid, partial(self._follow_trial, pid, None))
            self._trial_pid = pid
        if pid == self._trial_pid:
            self._trial_pid = None if parks is None else pid
            self._follow(self._controller.follow_trial(parks))
        elif parks is not None:
            raise UserError(f"another trial is under way, in process {self._trial_pid}")

    @property
    def _is_giving_back(self) -> bool:
        return not (self._controller.plan.resting or self._host.is_whole)

    def _confirm(self, client: Client, request: Request, stored: Future[None] | None = None) -> None:
        """Answer a request for a change; one for the whole machine, once that has been given back."""
        if stored and isinstance(error := stored.exception(), OSError):
            client.refuse(UserError(f"{request.command}d, but only until a restart: {as_user_error(error)}"))
        elif request.command in ("pause", "hold", "trial") and self._is_giving_back:
            self._awaiting_whole.append((client, request))
        elif request.command == "pause" and (stuck := self._host.stuck):
            client.refuse(UserError(f"paused, but {NotGivenBackError(stuck)}"))
        else:
            client.answer(self._status())

    def _follow(self, plan: Plan) -> None:
        """Put a plan into effect, unless someone has asked for the whole machine."""
        paused, held, obstacle = self._pauses.reason, self._holds.reason, self._host.obstacle
        reason = paused or held or (obstacle and f"Every CPU is active: {obstacle}.")
        if reason != self._given_back:
            self._given_back = reason
            plan = self._controller.give_back(reason or None, hands_off=bool(paused))
        self._host.reconcile(plan)
        self._bursts.watch(plan.active - plan.reserved if plan.resting else NO_CPUS, self._events.now())
        mode: Mode = "paused" if paused else "held" if held else "managing" if plan.enforce else "observing"
        self._report.planned(plan, mode)
        self._history.follow(plan, mode, len(self._host.offline))
        self._sleep.follow(plan.resting, self._metrics.on)
        self._inquiry.follow(plan, mode, self._config)
        self._notifier.show(plan.reason)
        if self._metrics.on:
            self._metrics.publish(self._status(), self._history.counters)

    def _status(self, ticks: bool = False) -> Status:
        blame, max_blocking = self._inquiry.blame, self._config.migrator.max_blocking
        return self._report.status(
            self._host, self._sleep, blame, max_blocking, ticks, self._metrics.troubles
        )
