"""Turns proposals into outcomes, doing no piece of work twice."""

import hashlib
from collections.abc import Sequence

from elmjax.core import Artifact, Journal, Outcome, Proposal, Task, Verdict
from elmjax.search.stopwatch import Stopwatch


def judge(
    proposals: Sequence[Proposal], task: Task, journal: Journal, stopwatch: Stopwatch
) -> list[Verdict]:
    """A program seen before is not built again, and an artifact seen before not scored again.

    Either still competes with the outcome that it inherits, and may win by being shorter.
    """
    texts = [_key(proposal.program) for proposal in proposals]
    wanted = {key: p.program for key, p in zip(texts, proposals, strict=True) if not p.failure}
    with stopwatch("store"):
        outcomes = journal.recall(wanted)
    with stopwatch("build"):
        unseen = [key for key in wanted if key not in outcomes]
        built = dict(zip(unseen, task.build([wanted[key] for key in unseen]), strict=True))
    artifacts = {made.key: made for made in built.values() if isinstance(made, Artifact)}
    with stopwatch("store"):
        outcomes |= journal.recall(artifacts)
    with stopwatch("score"):
        unscored = [key for key in artifacts if key not in outcomes]
        outcomes |= zip(unscored, task.score([artifacts[key] for key in unscored]), strict=True)

    fresh = {*unseen, *unscored}
    verdicts = []
    for proposal, text in zip(proposals, texts, strict=True):
        if proposal.failure:
            verdicts.append(Verdict(proposal.failure))
            continue
        made = built.get(text) or outcomes[text]
        keys = (text,) if isinstance(made, Outcome) else (text, made.key)
        outcome = made if isinstance(made, Outcome) else outcomes[made.key]
        new_keys = tuple(key for key in keys if key in fresh)
        fresh.difference_update(new_keys)
        verdicts.append(Verdict(outcome, new_keys, duplicate=new_keys != keys))
    return verdicts


def _key(program: str) -> bytes:
    return hashlib.blake2b(program.encode(), digest_size=16, person=b"program").digest()
