"""How far are float32 logits from transformers', for real models and for tuned ones that it loads?

pip install torch && python -m experiments.logits     # about four minutes
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
import tyro
from transformers import AutoModelForCausalLM, AutoTokenizer

import elmjax
from elmjax.tasks.sodarace.settings import SEEDS
from elmjax.train.learner import Learner
from elmjax.train.packing import Example
from elmjax.train.scratch import write_new_model
from elmjax.train.settings import ScratchSettings, TrainSettings
from elmjax.train.sft import SftTrainer
from experiments.common import save

REAL = (
    *(f"HuggingFaceTB/SmolLM2-{size}" for size in ("135M", "135M-Instruct", "360M-Instruct")),
    "openai-community/gpt2",
    "distilbert/distilgpt2",
)
TINY = Path(__file__).parents[1] / "tests" / "data"
TEXTS = [path.read_text() for path in SEEDS.values()]


def difference(ours, name, rows):
    """Beside it, transformers' own rounding: how far its float32 is from its float64."""
    theirs, report = AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"], report
    with torch.no_grad():
        single = [theirs(torch.tensor([row])).logits.numpy() for row in rows]
        double = [theirs.double()(torch.tensor([row])).logits.numpy() for row in rows]
    mine = [np.asarray(ours.logits([row])) for row in rows]

    def largest(a, b):
        return max(np.abs(x - y).max() for x, y in zip(a, b, strict=True))

    return {
        "from_float32": largest(mine, single),
        "from_float64": largest(mine, double),
        "their_float32_from_float64": largest(single, double),
    }


def of_real(name):
    return difference(
        elmjax.load_model(name), name, AutoTokenizer.from_pretrained(name)(TEXTS).input_ids
    )


def of_export(folder, rank):
    """How far a few steps move the logits, and how far transformers' then are from them."""
    model, row = elmjax.load_model(folder), list(range(1, 60))
    before = model.logits([row])
    settings = TrainSettings(lora_rank=rank, epochs=5, learning_rate=0.01, pack_tokens=64)
    learner = Learner(model.transformer, settings, 0)
    list(SftTrainer.from_learner(learner, [Example(tuple(row), 1)], 0).run())
    model.transformer = learner.model()
    with tempfile.TemporaryDirectory() as export:
        model.export(Path(export))
        moved = np.abs(model.logits([row]) - before).max()
        return {"moved": moved, **difference(model, export, [row])}


def main(models: tuple[str, ...] = REAL):
    exports = {
        name: of_export(TINY / name, 4) for name in ("tiny", "qwen2", "qwen3", "gpt2", "codegen")
    }
    with tempfile.TemporaryDirectory() as folder:
        write_new_model(Path(folder), TEXTS, ScratchSettings(), 0)
        exports["from scratch"] = of_export(folder, 0)
    real = {name: of_real(name) for name in models}
    save("logits", {"largest_difference": real, "exports": exports})


if __name__ == "__main__":
    tyro.cli(main)
