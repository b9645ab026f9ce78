"""A model as each operator of genetic programming (Hemberg et al. 2024)."""

from collections.abc import Sequence
from typing import Any

from elmjax.core import Candidate
from elmjax.mutate.gp import Job, Made, TreeLanguage, Variation
from elmjax.mutate.json_client import Form, JsonClient
from elmjax.mutate.settings import GpSettings
from elmjax.mutate.subtrees import Tree, random_tree

CHOICE_FIELDS = {"selection": "parents", "replacement": "survivors", "best": "best"}
CHARACTERS_SHOWN = 300  # Of each program in a list.


def variation(
    kind: str, language: TreeLanguage, model: JsonClient, settings: GpSettings
) -> Variation:
    """`kind` is initialisation, crossover or mutation.

    The examples are members of the population; before there is one, random trees of one function.
    """
    form = _expressions(language, 2 if kind == "crossover" else 1, settings.terms)
    primitives, wanted = language.primitives, settings.examples

    def listed(trees: Sequence[Tree]) -> str:
        return "".join(map(language.show, trees)).rstrip()

    def query(job: Job, members: Sequence[Tree]) -> tuple[str, dict[str, str]]:
        examples = members[:wanted] or [
            random_tree(primitives, 1, job.rng, True) for _ in range(wanted)
        ]
        fields = {"examples": listed(examples), "parents": listed(job.trees)}
        return str(job.rng.getrandbits(64)), fields | {"primitives": str(primitives)}

    def apply(jobs: Sequence[Job], members: Sequence[Tree]) -> list[Made]:
        queries = [query(job, members) for job in jobs]
        return [Made(trees or [], reply) for trees, reply in model.ask(kind, queries, form)]

    return Variation(f"model-{kind}", apply)


def choose(
    kind: str, model: JsonClient, pool: Sequence[Candidate], count: int, key: str
) -> list[Candidate] | None:
    """`kind` is selection, replacement or best. None if the reply was of no use.

    The pool is listed by age, since an order by fitness would give the answer away.
    """
    pool = sorted(pool, key=lambda member: member.id)
    population = "\n".join(
        f"{n}. {' '.join(c.program.split()):.{CHARACTERS_SHOWN}} (fitness {c.merit[0]:.4g})"
        for n, c in enumerate(pool, 1)
    )
    query = key, {"population": population, "count": str(count)}
    form = _numbers(CHOICE_FIELDS[kind], len(pool), None if kind == "best" else count)
    ((numbers, _),) = model.ask(kind, [query], form)
    return [pool[number - 1] for number in numbers] if numbers else None


def _expressions(language: TreeLanguage, count: int, terms: int) -> Form[list[Tree]]:
    def read(value: Any) -> list[Tree]:
        texts = value if count > 1 else [value]
        if not (isinstance(texts, list) and [*map(type, texts)] == [str] * count):
            raise ValueError(f"the reply does not hold {count} expression(s) as text")
        return list(map(language.parse, texts))

    rules = f'quoted: "\\"" expression "\\""\n{language.grammar(terms)}'
    if count == 1:
        return Form("expression", '"..."', f"value: quoted\n{rules}", read)
    return Form(
        "expressions", '["...", "..."]', f'value: "[" quoted ", " quoted "]"\n{rules}', read
    )


def _numbers(field: str, most: int, count: int | None) -> Form[list[int]]:
    """A list of `count` numbers from 1 to `most`; with None, one number alone."""

    def read(value: Any) -> list[int]:
        numbers = value if count else [value]
        if not (isinstance(numbers, list) and len(numbers) == (count or 1)):
            raise ValueError(f"the reply does not hold a list of {count} numbers")
        if not all(type(number) is int and 1 <= number <= most for number in numbers):
            raise ValueError(f"the reply holds something that is no number from 1 to {most}")
        return numbers

    rule = "NUMBER: " + " | ".join(f'"{number + 1}"' for number in range(most))
    if not count:
        return Form(field, "NUMBER", f"value: NUMBER\n{rule}", read)
    rest = ' ", " NUMBER' * (count - 1)
    return Form(field, "[NUMBER, ...]", f'value: "[" NUMBER{rest} "]"\n{rule}', read)
