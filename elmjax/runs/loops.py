"""From the settings to the loop that suits them."""

from functools import partial
from typing import Any

from elmjax.core import Journal, Task
from elmjax.programs.tokens import fingerprint
from elmjax.runs import operators, servers
from elmjax.runs.budget import Budget
from elmjax.runs.objects import Objects
from elmjax.runs.settings import Settings
from elmjax.runtime.hosts.exchange import are_several
from elmjax.runtime.hosts.sharing import SharedTask, on_writer
from elmjax.search.aims import Aimer
from elmjax.search.flow import Flow, FlowLoop
from elmjax.search.loop import Loop
from elmjax.search.noise import Noisy
from elmjax.search.population import BasePopulation
from elmjax.search.schedule import Schedule
from elmjax.search.slot_loop import SlotLoop
from physics.machine import cores


def make_loop(
    settings: Settings,
    objects: Objects,
    task: Task,
    population: BasePopulation,
    journal: Journal,
    schedule: Schedule,
    budget: Budget,
) -> Loop:
    specs = operators.specs_of(settings, objects.mutator).values()
    parts, own = (SharedTask(task), population, journal, schedule), settings.own
    options: dict[str, Any] = {
        "whole_batches": not settings.server or any(spec.records_calls for spec in specs),
        "shows_failures": any(spec.shows_failure for spec in specs),
        "ensemble": servers.ensemble_bandit(settings, journal),
    }
    if any(spec.aims for spec in specs):
        options["aimer"] = Aimer(population, settings.map, settings.aim)
    if isinstance(task, Noisy) and own.rescores:
        options["rescore"] = partial(on_writer, task.rescore)
    if isinstance(task, Noisy) and own.near_duplicates == "reject":
        options["fingerprint"] = partial(fingerprint, name=own.suffix)
    if not (lag := settings.remote.lag):
        return (SlotLoop if operators.uses_slots(settings) else Loop)(*parts, **options)
    # Hosts keep in step, so there no thread may work ahead. The run is the same.
    requests = 0 if are_several() else settings.remote.concurrency
    builds = (settings.workers or cores()) * bool(requests and getattr(task, "is_thread_safe", 0))
    flow = Flow(lag, requests, builds, lambda: budget.has_room(loop.metrics))
    loop: Loop = FlowLoop(*parts, flow=flow, **options)
    return loop
