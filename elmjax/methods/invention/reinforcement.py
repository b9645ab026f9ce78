"""The PPO of Stage 3: sampling, racing and learning in turn."""

import logging
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from elmjax.lm.model import Model
from elmjax.methods import training
from elmjax.methods.invention.conditioned import Conditioned
from elmjax.methods.invention.racecourse import Racecourse
from elmjax.methods.invention.settings import Stage3Training
from elmjax.methods.invention.terrains import read_terrain
from elmjax.report.progress import show_training
from elmjax.store import folder as files
from elmjax.store.checkpoints import Checkpoints
from elmjax.store.events import Events
from elmjax.train.learner import Diverged, Learner, Network, rate_at
from elmjax.train.ppo import Episode, Ppo, ValueHead
from elmjax.train.ten import Ten

log = logging.getLogger("elmjax")


@dataclass(frozen=True)
class Reinforcement:
    """It changes `policy`."""

    policy: Conditioned
    racecourse: Racecourse
    settings: Stage3Training
    progress: bool

    def optimise(self, reference: Model, folder: Path) -> dict[str, Any]:
        """Take the iterations that are left. If one diverges, go back to the last checkpoint.

        Weights are saved only once their own samples have been found sound.
        """
        settings, checkpoints = self.settings, Checkpoints(folder / files.CHECKPOINTS)
        learner, ppo = self._learners(reference)
        if done := checkpoints.latest:
            ppo.state = checkpoints.load(ppo.state)
        history = training.read_result(folder, files.HISTORY, [])[:done]
        good, total, problem, kl = ppo.state, settings.iterations, None, 0.0
        show = show_training(total, self.progress)
        with closing(Events(folder / files.EVENTS, done)) as events:
            try:
                for step in range(done, total + 1):
                    self.policy.adopt(learner)
                    episodes, figures = self._explore(step)
                    nodes, lesson, assessed = ppo.assess(episodes)
                    if not (kl := assessed["kl"] / assessed["tokens"]) <= settings.ppo.max_kl:
                        raise Diverged(f"the KL is {kl:.3g} nats a token, past ppo.max_kl")
                    if step > done and (
                        step % settings.train.checkpoint_every == 0 or step == total
                    ):
                        files.write_json(folder / files.HISTORY, history)
                        checkpoints.save(step, good := ppo.state)
                    if step < total:
                        rate, seed = rate_at(step, total, learner.settings), self._seed(step)
                        figures |= assessed | ppo.learn(nodes, lesson, rate, seed)
                        history.append({"step": step + 1, **figures})
                        events.add(figures, step + 1)
                        show(step + 1, {n: figures[n] for n in ("reward", "kl", "clip_share")})
            except Diverged as error:
                ppo.state, problem = good, f"PPO diverged after {len(history)} iterations: {error}"
                remedy = "lower train.learning_rate"
                if not history and not kl <= settings.ppo.max_kl:
                    remedy = "raise ppo.max_kl: the warm start alone went that far"
                files.write_json(folder / files.HISTORY, history)
                kept = checkpoints.latest
                log.warning("%s. The model is that of iteration %d; %s.", problem, kept, remedy)
        self.policy.adopt(learner)
        return {"iterations": checkpoints.latest, "diverged": problem}

    def _learners(self, reference: Model) -> tuple[Learner, Ppo]:
        """The value model and its TEN start as copies of the policy's, and then learn apart."""
        settings, model, ten = self.settings, self.policy.model.transformer, self.policy.ten
        policy = Learner(model, settings.train, settings.seed, prefix=ten)
        rate = settings.ppo.value_learning_rate or 8 * (policy.settings.learning_rate or 0)
        beside = {"prefix": ten, "head": ValueHead(model.shape.width)}
        value = Learner(
            model, replace(policy.settings, learning_rate=rate), settings.seed, **beside
        )
        unconditional = Network(reference.transformer, Ten(ten.start[...], len(settings.terrains)))
        return policy, Ppo(policy, value, unconditional, settings.ppo)

    def _explore(self, step: int) -> tuple[list[Episode], dict[str, float]]:
        settings, names = self.settings, self.settings.terrains
        rows = [index % len(names) for index in range(settings.episodes)]
        samples = self.policy.write(self.policy.ten(), rows, f"explore {settings.seed} {step}")
        episodes: list[Episode] = []
        figures, failed = {}, 0
        for row, name in enumerate(names):
            own = samples[row :: len(names)]
            (outcomes,) = self.racecourse.race(own, [read_terrain(name)])
            rewards = [
                settings.failure_reward if o.fitness is None else o.fitness for o in outcomes
            ]
            episodes += map(Episode, [sample.tokens for sample in own], rewards)
            figures[f"reward/{name}"] = fmean(rewards)
            failed += sum(outcome.fitness is None for outcome in outcomes)
        overall = {"reward": fmean(e.reward for e in episodes), "failed_share": failed / len(rows)}
        return episodes, overall | figures

    def _seed(self, step: int) -> int:
        return Random(f"learn {self.settings.seed} {step}").getrandbits(63)
