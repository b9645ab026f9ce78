"""A very small base model for EvoTune on a CPU: it knows how heuristics look, not which are good.

It learns from prompts of the `improve` operator, filled with random programs and made-up scores.
The next version is a random change of the last. No program is ever run.
"""

from random import Random

from elmjax.core import Candidate, Outcome, Request, Status
from elmjax.methods.invention.settings import DiffTraining
from elmjax.mutate.improve import improve_prompt
from elmjax.mutate.settings import PromptSettings
from elmjax.runtime import models
from elmjax.store import folder as files
from elmjax.tasks.heuristics.settings import HEURISTICS
from elmjax.train.learner import Learner
from elmjax.train.packing import Example
from elmjax.train.settings import TrainSettings
from elmjax.train.sft import SftTrainer
from experiments.common import RUNS

BRIEF, SEEDS, _ = HEURISTICS["bin-packing"]
SEED = SEEDS["best-fit"].read_text()
HEAD = SEED[: SEED.index("    return")]
NUMBERS = (0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 60, 80, 100)
PARTS = {
    "name": ("gap", "gap", "bins", "item"),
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


def new_line(rng):
    """Its template, and a value for each field."""
    template = rng.choice(LINES)
    kinds = [piece.partition("}")[0] for piece in template.split("{")[1:]]
    return template, [(kind, rng.choice(PARTS[kind])) for kind in kinds]


def changed(lines, other, rng):
    """With a field redrawn, or a line added, borrowed, replaced or dropped."""
    lines, at, kind = list(lines), rng.randrange(len(lines) or 1), rng.random()
    if lines and kind < 0.45:
        template, values = lines[at][0], list(lines[at][1])
        field = rng.randrange(len(values))
        values[field] = values[field][0], rng.choice(PARTS[values[field][0]])
        lines[at] = template, values
    elif lines and kind < 0.7:
        lines[at : at + 1] = [new_line(rng)] if kind < 0.6 else []
    else:
        lines.append(rng.choice(other) if other and kind < 0.78 else new_line(rng))
    return lines[-MOST_LINES:]


def program(lines):
    body = ""
    for template, values in lines:
        for kind, value in values:
            template = template.replace(f"{{{kind}}}", str(value), 1)
        body += f"    {template}\n"
    return HEAD + body + SEED[len(HEAD) :]


def example(rng):
    """A prompt, and its reply."""
    best, other = ([new_line(rng) for _ in range(rng.randint(0, MOST_LINES))] for _ in range(2))
    other = changed(best, [], rng) if rng.random() < 0.5 else other
    scores = sorted((-2 - rng.expovariate(0.2) for _ in range(2)), reverse=True)
    parents = [
        Candidate(id, (), "", program(lines), Outcome(Status.OK, score))
        for id, (lines, score) in enumerate(zip((best, other), scores, strict=True))
    ]
    request = Request(tuple(parents[: 1 if rng.random() < 0.05 else 2]), 0)
    question = improve_prompt(request, BRIEF, PromptSettings(feedback=0), chat=False)
    return question.content, program(changed(best, other, rng)).partition(question.prefill)[2]


def small_model(examples=20_000):
    """Its folder. Training takes a few minutes, once."""
    if (folder := RUNS / f"heuristic-model-{examples}" / files.MODEL).exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    rng, settings = Random(0), DiffTraining()
    texts = [example(rng) for _ in range(examples)]
    pieces = [piece for text in texts for piece in text]
    start = models.new_model(folder.parent, pieces, settings.scratch, settings.seed)
    model = models.open_model(start, settings.dtype, settings.mesh)
    rows = [(model.encode(prompt), model.encode(reply)) for prompt, reply in texts]
    learner = Learner(model.transformer, TrainSettings(), 0)
    course = SftTrainer.from_learner(
        learner, [Example(p + r + model.end_tokens, len(p)) for p, r in rows], 0
    )
    for step, figures in enumerate(course.run()):
        if step % 50 == 0:
            print(f"{step}/{course.steps} steps, loss {figures['loss']:.3f}", flush=True)
    model.transformer = learner.model()
    with files.staged(folder) as stage:
        model.export(stage)
    return folder
