"""A language model as each operator of genetic programming (LLM_GP, Hemberg et al. 2024)."""

from collections.abc import Sequence
from random import Random

from elmjax.core import Candidate
from elmjax.lm.calls import Call
from elmjax.mutate.json_client import JsonClient, ReplyFormat
from elmjax.mutate.subtrees import Tree, TreeLanguage, random_tree

CHOICE_FIELDS = {"selection": "parents", "replacement": "survivors", "best": "best"}
CHARACTERS_SHOWN = 300  # Of each program in a list.


def vary(
    kind: str,
    client: JsonClient,
    language: TreeLanguage,
    inputs: Sequence[tuple[Sequence[Tree], Random]],
    members: Sequence[Tree],
) -> Sequence[tuple[list[Tree] | None, Call]]:
    """Let the model do initialisation, crossover or mutation on each input's trees.

    Returns the new trees, or None if the reply could not be parsed, and the call. The prompt's
    examples are the first `members`, or random trees of one function before there are any.
    """
    primitives, shots, queries = language.primitives, client.settings.examples, []
    for trees, rng in inputs:
        examples = members[:shots] or [random_tree(primitives, 1, rng, True) for _ in range(shots)]
        fields = {
            "examples": "".join(map(language.show, examples)).rstrip(),
            "parents": "".join(map(language.show, trees)).rstrip(),
            "primitives": str(primitives),
        }
        queries.append((str(rng.getrandbits(64)), fields))
    count = 2 if kind == "crossover" else 1
    return client.query(kind, queries, _expression_format(language, count, client.settings.terms))


def choose(
    kind: str, client: JsonClient, pool: Sequence[Candidate], count: int, key: str
) -> list[Candidate] | None:
    """Let the model do selection, replacement or best: pick `count` candidates from a pool.

    Returns None if the reply could not be parsed. `key` identifies the call, so that a resumed run
    gets the same reply. The pool is listed by age, since an order by fitness gives the answer away.
    """
    pool = sorted(pool, key=lambda member: member.id)
    population = "\n".join(
        f"{n}. {' '.join(c.program.split()):.{CHARACTERS_SHOWN}} (fitness {c.sort_key[0]:.4g})"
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

    rules = f'quoted: "\\"" expression "\\""\n{language.primitives.grammar(terms)}'
    if count == 1:
        return ReplyFormat("expression", '"..."', f"value: quoted\n{rules}", parse)
    pair = 'value: "[" quoted ", " quoted "]"'
    return ReplyFormat("expressions", '["...", "..."]', f"{pair}\n{rules}", parse)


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
