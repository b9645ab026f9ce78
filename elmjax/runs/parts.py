"""The built-in tasks, operators and populations as objects, to call or to wrap."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, Self

from elmjax.core import Artifact, Outcome, PathLike, Population, Proposal, Request, UsageError
from elmjax.mutate.gp_variants import CHOICES, steps_of
from elmjax.runs import defaults, models, operators, populations, tasks
from elmjax.runs.evaluation import SODARACE, as_texts
from elmjax.runs.objects import Objects
from elmjax.runs.plan import Default, read_keywords
from elmjax.runs.settings import Settings
from elmjax.search import evaluator
from elmjax.store.database import Database

if TYPE_CHECKING:
    import numpy as np

    from elmjax.tasks.trading.task import Trading

AST, MAP_ELITES = Default("ast"), Default("map-elites")
ANY_LANGUAGE = Default("constants")  # A task alone needs no operator, but its settings name one.


class _Closing:
    _stack: ExitStack

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free its processes and connections. Leaving a `with` block does the same."""
        self._stack.close()


class BuiltInTask(_Closing):
    """What `make_task` returns: a `Task` that keeps its sandbox open between calls.

    Attributes:
        program: The task's starting program.
        descriptors: The bounds of its map, by descriptor.
        goal: What a model is told about it.
        checksum: Of its data, if it has any.
    """

    program: str
    descriptors: dict[str, tuple[float, float]]
    goal: str
    checksum: str | None

    def __init__(self, given: Settings, objects: Objects) -> None:
        settings, (self.program, *_) = defaults.complete(given, objects.start)
        self.descriptors, self.goal = settings.map.bounds, tasks.task_prompt(settings).goal
        self._stack = ExitStack()
        self._task = self._stack.enter_context(closing(tasks.make_task(settings, objects.task)))
        self.checksum = getattr(self._task, "checksum", None)

    def __call__(self, programs: Iterable[str]) -> list[Outcome]:
        """Build and score the programs, as `elmjax.evaluate` does."""
        return evaluator.evaluate(self._task, as_texts(programs))

    def build(self, programs: Sequence[str]) -> Sequence[Artifact | Outcome]:
        """Run each program, and return what it made or its outcome.

        For Sodarace, the `data` of an artifact is a walker in a form that `physics.pack` takes.
        """
        return self._task.build(as_texts(programs))

    def score(self, artifacts: Sequence[Artifact]) -> Sequence[Outcome]:
        """Return an outcome for each artifact that `build` gave."""
        return self._task.score(artifacts)

    @property
    def rows(self) -> "tuple[np.ndarray, np.ndarray]":
        """For regression, the data of the task's `split`, so that another system can fit the same.

        It is a copy of the inputs, `[rows, variables]`, and of the target, `[rows]`.
        """
        from elmjax.tasks.regression.task import Regression

        if not isinstance(self._task, Regression):
            raise UsageError("only the regression task has rows")
        return self._task.inputs.copy(), self._task.target.copy()

    def random_program(self, rng: Random) -> str:
        """For trading, draw a random strategy, as ELMER's training does."""
        return self._trading("random_program").random_program(rng)

    def edit(self, program: str, donor: str, rng: Random) -> str:
        """For trading, make one of the `ast` operator's edits, which may borrow from the donor.

        Raises:
            ValueError: If either text is not a strategy.
        """
        return self._trading("edit").edit(program, donor, rng)[1]

    def traces(self, programs: Sequence[str]) -> "list[np.ndarray | None]":
        """For trading, what each strategy does in the training period; None if it is not legal.

        A trace is `[bars]`, with a number that stands for the four signals at each bar. ELMER's
        displacement between two strategies is the share of bars on which their traces differ.
        """
        observed = self._trading("traces").observe(as_texts(programs))
        return [behaviour.trace if behaviour else None for behaviour in observed]

    def _trading(self, member: str) -> "Trading":
        from elmjax.tasks.trading.task import Trading

        if not isinstance(self._task, Trading):
            raise UsageError(f"only the trading task has {member}")
        return self._task


class BuiltInMutator(_Closing):
    """What `make_mutator` returns: a `Mutator` that keeps its model loaded between calls.

    Attributes:
        name: The operator's name.
        parents: How many it uses for each child.
    """

    name: str
    parents: int

    def __init__(self, given: Settings, objects: Objects) -> None:
        settings, _ = defaults.complete(given, objects.start)
        self.name = "-".join(settings.operators)
        self.parents = operators.count_parents(settings, objects.mutator)
        with ExitStack() as stack:
            task = stack.enter_context(closing(tasks.make_task(settings, objects.task)))
            call_log = stack.enter_context(closing(Database(Path(":memory:"))))
            model = models.language_model(
                settings, models.local_model(settings, objects.model), stack
            )
            made = operators.make_mutators(settings, model, task, call_log, objects.mutator, stack)
            self._mutate = operators.mix(settings, made)
            self._stack = stack.pop_all()

    def __call__(self, requests: Sequence[Request]) -> list[Proposal]:
        """Return one proposal for each request, in order."""
        if not isinstance(requests, list | tuple) or not all(
            isinstance(r, Request) for r in requests
        ):
            raise UsageError("a mutator takes a list of elmjax.Request(parents, seed)")
        if any(isinstance(parent, str) for request in requests for parent in request.parents):
            raise UsageError("a request's parents are Candidates, such as run.best, and not texts")
        return list(self._mutate(requests))


def make_task(
    task: PathLike | tasks.TaskObject = SODARACE,
    *,
    config: PathLike | None = None,
    **settings: Any,
) -> BuiltInTask:
    """Make a task as an object, to evaluate programs many times or to wrap in a task of your own.

    ```python
    with elmjax.make_task("sodarace", sodarace={"terrain": "bumpy"}) as task:
        (outcome,) = task([task.program])
    ```

    Args:
        task: A name, a folder, a `Problem` or a `Sodarace`.
        config: A YAML file of settings.
        **settings: Those of `evolve`.

    Raises:
        UsageError: If a setting is wrong.
    """
    named = {} if task is SODARACE else {"task": task}
    return BuiltInTask(*_read(config, {"mutator": ANY_LANGUAGE, **settings, **named}))


def make_mutator(
    mutator: str | dict[str, float] = AST, *, config: PathLike | None = None, **settings: Any
) -> BuiltInMutator:
    """Make a built-in operator as an object, to call it or to wrap it in an operator of your own.

    ```python
    mutate = elmjax.make_mutator("ast")
    (proposal,) = mutate([elmjax.Request((run.best,), seed=0)])
    ```

    Args:
        mutator: An operator's name, or a mixture such as `"lm:1,ast:3"`.
        config: A YAML file of settings.
        **settings: Those of `evolve`: the `task` whose programs it edits, the `model` or `server`,
            and the operator's own group, such as `lm={"temperature": 0.8}`.

    Raises:
        UsageError: If a setting is wrong, or the model cannot be loaded.
    """
    return BuiltInMutator(*_read(config, {**settings, "mutator": mutator}))


def make_population(
    population: str = MAP_ELITES, *, config: PathLike | None = None, **settings: Any
) -> Population:
    """Make an empty built-in population, to use it alone or to wrap it in one of your own.

    Args:
        population: Its name, as in the setting `population`.
        config: A YAML file of settings.
        **settings: Those of `evolve`. A map takes its bounds from the `task` and from `map`.
            Islands and generations also follow `seed`, `batch` and `siblings`, so give them the
            run's.

    Raises:
        UsageError: If a setting is wrong.
    """
    given, objects = _read(config, {"mutator": AST, **settings, "population": population})
    chosen, _ = defaults.complete(given, objects.start)
    if asked := [step for step in CHOICES if steps_of(chosen.gp)[step] == "model"]:
        raise UsageError(f"gp.{asked[0]} is a model's, which only a run's own population can ask")
    schedule, parents = (
        populations.schedule_of(chosen),
        operators.count_parents(chosen, objects.mutator),
    )
    return populations.make_population(populations.PopulationContext(chosen, schedule, parents))


def _read(config: PathLike | None, keywords: dict[str, Any]) -> tuple[Settings, Objects]:
    """A part alone is never trained."""
    settings, objects = read_keywords(dict(keywords, config=config))
    return replace(
        settings, method="elm", retrain_every=0, retrain_loss=None, token_budget=None
    ), objects
