"""A very small base model for EvoTune on a CPU: it knows how heuristics look, not which are good.

It learns from prompts of the `improve` operator, filled with random programs and made-up scores.
The next version is a random change of the last. No program is ever run.
"""

import tempfile
from random import Random
from typing import NamedTuple

import elmjax
from experiments.common import RUNS

NUMBERS = (0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 60, 80, 100)
PARTS = {
    "sign": "+-",
    "operator": "+-*/%",
    "comparison": "<>",
    "function": ("abs", "np.sqrt", "np.sin", "np.square"),
    "number": NUMBERS,
}
LINES = (
    "gap = gap {sign} {name} {operator} {number}",
    "gap = gap {operator} {name}",
    "gap = gap {operator} {number}",
    "gap = {function}(gap {sign} {number})",
    "gap = gap {sign} {number} * ({name} {comparison} {number})",
    "gap = np.where({name} {comparison} {number}, {number}, gap)",
    "gap = np.where({name} {comparison} {number}, gap, {name})",
    "gap = np.clip(gap, {number}, {number})",
)
MOST_LINES = 4
TOKENIZER_TEXTS = 10_000
# It decides as the task's own seed does, and names what a line may use.
FLATPACK = '''import numpy as np


def priority(current_grid, blocks, action_mask):
    """Score each placement: [block, rotation, row, column]."""
    _, turn, row, column = np.indices(action_mask.shape, sparse=True)
    size = blocks.sum(axis=(1, 2)).reshape(-1, 1, 1, 1)
    score = np.zeros(action_mask.shape)
    return score
'''


class Grammar(NamedTuple):
    names: tuple[str, ...]  # The first is the one that each line assigns, in place of `gap`.
    start: str | None = None  # If it is not the task's seed.

    def draw(self, kind, rng):
        return rng.choice(self.names if kind == "name" else PARTS[kind])


GRAMMARS = {
    "bin-packing": Grammar(("gap", "gap", "bins", "item")),
    "flatpack": Grammar(("score", "size", "row", "column", "turn"), FLATPACK),
}


def new_line(grammar, rng):
    """Its template, and a value for each field."""
    template = rng.choice(LINES).replace("gap", grammar.names[0])
    kinds = [piece.partition("}")[0] for piece in template.split("{")[1:]]
    return template, [(kind, grammar.draw(kind, rng)) for kind in kinds]


def changed(grammar, lines, other, rng):
    """With a field redrawn, or a line added, borrowed, replaced or dropped."""
    lines, at, kind = list(lines), rng.randrange(len(lines) or 1), rng.random()
    if lines and kind < 0.45:
        template, values = lines[at][0], list(lines[at][1])
        field = rng.randrange(len(values))
        values[field] = values[field][0], grammar.draw(values[field][0], rng)
        lines[at] = template, values
    elif lines and kind < 0.7:
        lines[at : at + 1] = [new_line(grammar, rng)] if kind < 0.6 else []
    else:
        lines.append(rng.choice(other) if other and kind < 0.78 else new_line(grammar, rng))
    return lines[-MOST_LINES:]


def program(seed, lines):
    """The seed, with these lines before its `return`."""
    body = ""
    for template, values in lines:
        for kind, value in values:
            template = template.replace(f"{{{kind}}}", str(value), 1)
        body += f"    {template}\n"
    return seed.replace("    return", body + "    return", 1)


def prompt(goal, versions):
    """What `improve` shows a base model: the (score, program) pairs, and the next signature."""
    preamble, _, function = versions[0][1].partition("def ")
    text = f"# {goal}\n{preamble.rstrip()}"
    for number, (score, version) in enumerate(versions, 1):
        text += f"\n\n# Version {number}, score {score:.6g}\n{version[len(preamble) :].rstrip()}"
    signature = "def " + function[: function.rindex('"""') + 3]
    return f"{text}\n\n# Version {len(versions) + 1}, with a higher score\n{signature}"


def example(task, grammar, rng):
    """A prompt, and its reply."""
    best, other = (
        [new_line(grammar, rng) for _ in range(rng.randint(0, MOST_LINES))] for _ in range(2)
    )
    other = changed(grammar, best, [], rng) if rng.random() < 0.5 else other
    scores, seed = (
        sorted(-2 - rng.expovariate(0.2) for _ in range(2)),
        grammar.start or task.program,
    )
    scores = [score / 30 for score in scores] if grammar.start else scores  # FlatPack's are shares.
    versions = [(s, program(seed, v)) for s, v in zip(scores, (other, best), strict=True)]
    shown = prompt(task.goal, versions[1:] if rng.random() < 0.05 else versions)
    return shown, program(seed, changed(grammar, best, other, rng)).rpartition('"""')[2]


def small_model(name="bin-packing", examples=20_000):
    """Its folder. Training takes a few minutes, once."""
    if (folder := RUNS / f"heuristic-model-{name}-{examples}" / "model").exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with elmjax.make_task(name) as task:
        rng = Random(0)
        pairs = [example(task, GRAMMARS[name], rng) for _ in range(examples)]
    texts = [text for pair in pairs for text in pair]
    with tempfile.TemporaryDirectory() as start:
        model = elmjax.train.create_model(start, texts[:: 1 + len(texts) // TOKENIZER_TEXTS])
        trainer = elmjax.train.SftTrainer(model, pairs)
        print(f"Training the base model for {trainer.steps} steps.", flush=True)
        # A stop while it is written must leave no folder that looks finished.
        stage = tempfile.mkdtemp(dir=folder.parent)
        return trainer.train().save(stage).rename(folder)
