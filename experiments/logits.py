"""How far are the default model's float32 logits from transformers'?

pip install torch transformers && python -m experiments.logits     # under a minute
"""

import numpy as np
import torch
import tyro
from transformers import AutoModelForCausalLM, AutoTokenizer

import elmjax
from elmjax.tasks.sodarace.settings import SEEDS
from experiments.common import save


def main(name: str = "HuggingFaceTB/SmolLM2-135M"):
    ours, tokenizer = elmjax.load_model(name), AutoTokenizer.from_pretrained(name)
    theirs = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    largest = {}
    for seed, path in SEEDS.items():
        tokens = tokenizer(path.read_text(), return_tensors="pt").input_ids
        with torch.no_grad():
            expected = theirs(tokens).logits.numpy()
        largest[seed] = np.abs(np.asarray(ours.logits(tokens.numpy())) - expected).max()
    save("logits", {"model": name, "largest_difference": largest})


if __name__ == "__main__":
    tyro.cli(main)
