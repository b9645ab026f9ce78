"""From the `mutator` setting to operators."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import cast

from elmjax.core import CONSTANTS, Mutator, Task, UsageError
from elmjax.lm.calls import CallLog
from elmjax.mutate.language_model import LanguageModel
from elmjax.mutate.mixture import mixture, one_at_a_time
from elmjax.mutate.own import OwnMutator, is_own
from elmjax.mutate.registry import OPERATORS, OperatorContext, OperatorSpec
from elmjax.runs import gp, tasks
from elmjax.runs.settings import Settings
from elmjax.runtime.hosts.sharing import shared_mutator, shared_race
from elmjax.search.bandit import Bandit
from elmjax.search.slots import Operators
from elmjax.trials import RacesTrials, Tuner

Own = Mapping[str, OwnMutator]  # By their names in the settings.


def specs_of(settings: Settings, own: Own | None = None) -> dict[str, OperatorSpec]:
    """Of the run's operators. One of the user's own that is not given cannot be made."""
    given = own or {}
    specs = {n: OPERATORS.get(n) or _own_spec(n, given.get(n)) for n in settings.operators}
    if "ast" in specs and _has_edits(settings):  # Its own edits borrow from a donor.
        specs["ast"] = replace(specs["ast"], parents=2)
    return specs


def groups_asked(settings: Settings) -> set[str]:
    """The groups of settings with which the run asks a model."""
    groups = {spec.group for spec in specs_of(settings).values() if spec.asks_model}
    return groups | {"gp"} if gp.asks_model(settings) else groups


def uses_model(settings: Settings) -> bool:
    return bool(groups_asked(settings))


def count_parents(settings: Settings, own: Own | None = None) -> int:
    return max(spec.parents for spec in specs_of(settings, own).values())


def require_objects(settings: Settings, own: Own) -> None:
    if missing := [name for name in settings.operators if is_own(name) and name not in own]:
        raise UsageError(
            f"the operator {missing[0]} is a Python function, which no run folder holds; "
            "give it again, as in elmjax.resume(folder, mutator=function)"
        )


def make_mutators(
    settings: Settings,
    model: LanguageModel | None,
    task: Task,
    call_log: CallLog,
    own: Own,
    stack: ExitStack,
) -> dict[str, Mutator]:
    """Each of the run's operators, by its name in the settings."""
    require_objects(settings, own)
    told, has_edits = tasks.task_prompt(settings), _has_edits(settings)
    kind = told, task, has_edits, tasks.spec_of(settings).is_python
    shared = *kind, call_log, model, settings.map.floor, settings.sandbox
    return {
        name: spec.make(
            OperatorContext(
                name, getattr(settings, spec.group, None), *shared, settings.workers, stack
            )
        )
        for name, spec in specs_of(settings, own).items()
    }


def mix(settings: Settings, mutators: Mapping[str, Mutator]) -> Mutator:
    """One that gives each child to one of these, by the weights."""
    specs, weights = specs_of(settings), settings.operators
    if settings.remote.lag:  # Threads call it.
        mutators = {n: m if specs[n].asks_model else one_at_a_time(m) for n, m in mutators.items()}
    mixed = mixture([(weights[name], mutator) for name, mutator in mutators.items()])
    # Every host needs the whole call log, so there only the model's work is shared out.
    records_calls = any(spec.records_calls for spec in specs.values())
    return mixed if records_calls or settings.server else shared_mutator(mixed)


def uses_slots(settings: Settings) -> bool:
    return settings.shares == "bandit" or CONSTANTS in settings.operators


def fill_slots(
    settings: Settings, mutators: Mapping[str, Mutator], task: Task, own: Own
) -> Operators:
    asks_model = [
        name for name, spec in specs_of(settings).items() if spec.group in groups_asked(settings)
    ]
    return Operators(
        {name: mix(settings, {name: m}) for name, m in mutators.items() if name != CONSTANTS},
        cast(Tuner | None, mutators.get(CONSTANTS)),
        shared_race(task.race_trials) if isinstance(task, RacesTrials) else None,
        Bandit(settings.operators, asks_model, settings.bandit, settings.shares == "bandit"),
        settings.constants.trials,
        settings.constants.tournament,
        settings.constants.fresh,
        [name for name, spec in specs_of(settings, own).items() if spec.aims],
    )


def _has_edits(settings: Settings) -> bool:
    return tasks.spec_of(settings).traced or gp.fits_numbers(settings)


def _own_spec(name: str, mutator: OwnMutator | None) -> OperatorSpec:
    def make(context: OperatorContext) -> Mutator:
        assert mutator, name
        return mutator

    return OperatorSpec(
        make,
        asks_model=False,
        parents=mutator.parents if mutator else 1,
        needs_parents=not (mutator and mutator.takes_batches),
        shows_failure=bool(mutator and mutator.takes_batches),
        aims=bool(mutator and mutator.aims),
    )
