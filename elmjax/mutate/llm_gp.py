"""A language model as each operator of genetic programming (LLM_GP, Hemberg et al. 2024)."""

from collections.abc import Sequence

from elmjax.core import Candidate
from elmjax.mutate.gp import Offspring, TreeLanguage, Variation, VariationInput
from elmjax.mutate.json_client import JsonClient, ReplyFormat
from elmjax.mutate.settings import GpSettings
from elmjax.mutate.subtrees import Tree, random_tree

CHOICE_FIELDS = {"selection": "parents", "replacement": "survivors", "best": "best"}
CHARACTERS_SHOWN = 300  # Of each program in a list.


def variation(
    kind: str, language: TreeLanguage, client: JsonClient, settings: GpSettings
) -> Variation:
    """The step with a model. `kind` is initialisation, crossover or mutation.

    The prompt's examples are members of the population. Before there is a population, they are
    random trees of one function.
    """
    reply_format = _expression_format(language, 2 if kind == "crossover" else 1, settings.terms)
    primitives, shots = language.primitives, settings.examples

    def show_all(trees: Sequence[Tree]) -> str:
        return "".join(map(language.show, trees)).rstrip()

    def make_query(each: VariationInput, members: Sequence[Tree]) -> tuple[str, dict[str, str]]:
        examples = members[:shots] or [
            random_tree(primitives, 1, each.rng, True) for _ in range(shots)
        ]
        fields = {"examples": show_all(examples), "parents": show_all(each.trees)}
        return str(each.rng.getrandbits(64)), fields | {"primitives": str(primitives)}

    def apply(inputs: Sequence[VariationInput], members: Sequence[Tree]) -> list[Offspring]:
        queries = [make_query(each, members) for each in inputs]
        return [
            Offspring(trees or [], reply)
            for trees, reply in client.query(kind, queries, reply_format)
        ]

    return Variation(f"model-{kind}", apply)


def choose(
    kind: str, client: JsonClient, pool: Sequence[Candidate], count: int, key: str
) -> list[Candidate] | None:
    """Let the model pick candidates from a pool.

    The pool is listed by age, since an order by fitness would give the answer away.

    Args:
        kind: selection, replacement or best.
        client: Sends the prompt, and records the call.
        pool: The candidates to pick from.
        count: How many to pick.
        key: Identifies the call, so that a resumed run gets the same reply.

    Returns:
        The picked candidates, or None if the reply could not be parsed.
    """
    pool = sorted(pool, key=lambda member: member.id)
    population = "\n".join(
        f"{n}. {' '.join(c.program.split()):.{CHARACTERS_SHOWN}} (fitness {c.merit[0]:.4g})"
        for n, c in enumerate(pool, 1)
    )
    query = key, {"population": population, "count": str(count)}
    reply_format = _choice_format(CHOICE_FIELDS[kind], len(pool), None if kind == "best" else count)
    ((numbers, _),) = client.query(kind, [query], reply_format)
    return [pool[number - 1] for number in numbers] if numbers else None


def _expression_format(language: TreeLanguage, count: int, terms: int) -> ReplyFormat[list[Tree]]:
    def parse(value: object) -> list[Tree]:
        texts = value if count > 1 else [value]
        if not (isinstance(texts, list) and [*map(type, texts)] == [str] * count):
            raise ValueError(f"the reply does not hold {count} expression(s) as text")
        return list(map(language.parse, texts))

    rules = f'quoted: "\\"" expression "\\""\n{language.grammar(terms)}'
    if count == 1:
        return ReplyFormat("expression", '"..."', f"value: quoted\n{rules}", parse)
    return ReplyFormat(
        "expressions", '["...", "..."]', f'value: "[" quoted ", " quoted "]"\n{rules}', parse
    )


def _choice_format(field: str, highest: int, count: int | None) -> ReplyFormat[list[int]]:
    """A list of `count` numbers from 1 to `highest`, or a single number if `count` is None."""

    def parse(value: object) -> list[int]:
        numbers = value if count else [value]
        if not (isinstance(numbers, list) and len(numbers) == (count or 1)):
            raise ValueError(f"the reply does not hold a list of {count} numbers")
        if not all(type(number) is int and 1 <= number <= highest for number in numbers):
            raise ValueError(f"the reply holds something that is no number from 1 to {highest}")
        return numbers

    rule = "NUMBER: " + " | ".join(f'"{number + 1}"' for number in range(highest))
    if not count:
        return ReplyFormat(field, "NUMBER", f"value: NUMBER\n{rule}", parse)
    rest = ' ", " NUMBER' * (count - 1)
    return ReplyFormat(field, "[NUMBER, ...]", f'value: "[" NUMBER{rest} "]"\n{rule}', parse)
