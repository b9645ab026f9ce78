"""Writes the tiny checkpoints in this folder, and what transformers computes from them.

The tests compare against these files, so that they need no torch. To write them again:

    pip install torch transformers && python tests/data/make_references.py
"""

from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

HERE = Path(__file__).parent
SEEDS = sorted((HERE.parents[1] / "elmjax/tasks/sodarace/seeds").glob("*.py"))
SHAPE = {
    "vocab_size": 384,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 1024,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
VARIANTS = {
    "tiny": ({"num_key_value_heads": 2, "tie_word_embeddings": True}, torch.float32, "1GB"),
    "tiny-sharded": (
        {"head_dim": 16, "attention_bias": True, "mlp_bias": True, "rope_parameters": LLAMA3_ROPE},
        torch.bfloat16,
        "50KB",
    ),
}


def write_tokenizer(path):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=SHAPE["vocab_size"],
        special_tokens=["<end>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    tokenizer.train_from_iterator([seed.read_text() for seed in SEEDS], trainer)
    tokenizer.save(str(path), pretty=False)


@torch.no_grad()
def main():
    torch.manual_seed(0)
    for name, (options, dtype, shard_size) in VARIANTS.items():
        model = LlamaForCausalLM(LlamaConfig(**SHAPE, **options))
        for parameter in model.parameters():  # Norms and biases too, or their tests prove nothing.
            parameter.normal_(0, 0.3 if parameter.ndim == 2 else 1.0)
        model.to(dtype).save_pretrained(HERE / name, max_shard_size=shard_size)
        model = LlamaForCausalLM.from_pretrained(HERE / name, dtype=torch.float32)
        tokens = torch.randint(1, SHAPE["vocab_size"], (2, 40))
        logits = model(tokens).logits[:, ::3]
        np.savez(HERE / f"{name}.npz", tokens=tokens.numpy(), logits=logits.numpy())
    write_tokenizer(HERE / "tiny/tokenizer.json")

    name = "HuggingFaceTB/SmolLM2-135M"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer, prompt = AutoTokenizer.from_pretrained(name), "def fibonacci(n):\n    if n"
    tokens = tokenizer(prompt, return_tensors="pt").input_ids
    greedy = model.generate(tokens, max_new_tokens=16, do_sample=False)[0, tokens.shape[1] :]
    np.savez(
        HERE / "smollm2.npz",
        tokens=tokens.numpy(),
        logits=model(tokens).logits[..., ::50].numpy(),
        prompt=prompt,
        greedy=tokenizer.decode(greedy),
    )


if __name__ == "__main__":
    main()
