"""From the `mutator` setting to operators."""

from collections.abc import Mapping
from dataclasses import replace

from elmjax.core import Mutator, Task, UsageError
from elmjax.lm.calls import CallLog
from elmjax.mutate.language_model import LanguageModel
from elmjax.mutate.mixture import mixture
from elmjax.mutate.own import OwnMutator, is_own
from elmjax.mutate.registry import OPERATORS, OperatorContext, OperatorSpec
from elmjax.runs import gp, tasks
from elmjax.runs.settings import Settings
from elmjax.runtime.hosts.sharing import shared_mutator

Own = Mapping[str, OwnMutator]  # By their names in the settings.


def specs_of(settings: Settings, own: Own | None = None) -> dict[str, OperatorSpec]:
    """Of the run's operators. One of the user's own that is not given cannot be made."""
    given = own or {}
    specs = {n: OPERATORS.get(n) or _own_spec(n, given.get(n)) for n in settings.operators}
    if "ast" in specs and tasks.spec_of(settings).traced:  # Its own edits borrow from a donor.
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


def make_mutator(
    settings: Settings, model: LanguageModel | None, task: Task, call_log: CallLog, own: Own
) -> Mutator:
    require_objects(settings, own)
    specs, task_prompt, has_edits = (
        specs_of(settings, own),
        tasks.task_prompt(settings),
        tasks.spec_of(settings).traced,
    )
    parts = []
    for name, weight in settings.operators.items():
        group = getattr(settings, specs[name].group, None)
        context = OperatorContext(name, group, task_prompt, task, has_edits, call_log, model)
        parts.append((weight, specs[name].make(context)))
    # Every host needs the whole call log, so there only the model's work is shared out.
    if any(spec.records_calls for spec in specs.values()):
        return mixture(parts)
    return shared_mutator(mixture(parts))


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
    )
