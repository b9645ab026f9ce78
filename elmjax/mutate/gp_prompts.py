"""The prompts of LLM_GP's six operators: examples, a query, the primitives and a reply format."""

from string import Template

from elmjax.core import UsageError

_RULES = "Use only brackets and these primitives: $primitives"
_REPLY = "Reply with JSON alone, in this format: $format"
_POOL = "These are numbered candidates, each with its fitness. Higher is better.\n$population"
PROMPTS = {
    "initialisation": f"{_RULES}\n{_REPLY}\n\nExamples of short expressions:\n$examples\n\n"
    "Write one new, longer mathematical expression.",
    "mutation": f"Examples of mathematical expressions:\n$examples\n\n{_RULES}\n{_REPLY}\n\n"
    "Make a small change to this expression: $parents",
    "crossover": f"Examples of mathematical expressions:\n$examples\n\n{_RULES}\n{_REPLY}\n\n"
    "Mix parts of these two expressions into two new ones:\n$parents",
    "selection": f"{_POOL}\n\nChoose $count good ones to be parents, by their numbers. "
    f"A number may be repeated.\n{_REPLY}",
    "replacement": f"{_POOL}\n\nChoose the $count best to survive, by their numbers.\n{_REPLY}",
    "best": f"{_POOL}\n\nGive the number of the best one.\n{_REPLY}",
}
VARIATION_FIELDS = ("examples", "primitives", "format", "parents")
CHOICE_FIELDS = ("population", "count", "format")


def templates(overrides: dict[str, str]) -> dict[str, Template]:
    """The default prompts, with the user's in their place. Raises UsageError for a bad one."""
    for name, text in overrides.items():
        if name not in PROMPTS:
            raise UsageError(f"gp.prompts has no {name!r}; choose from: {', '.join(PROMPTS)}")
        template = Template(text)
        if not (text.strip() and template.is_valid()):
            raise UsageError(f"the prompt for {name} is empty or has a stray $; write $$ for one")
        allowed = CHOICE_FIELDS if "$population" in PROMPTS[name] else VARIATION_FIELDS
        if unknown := [field for field in template.get_identifiers() if field not in allowed]:
            fields = ", ".join(f"${field}" for field in allowed)
            raise UsageError(f"the prompt for {name} cannot hold ${unknown[0]}; only {fields}")
    return {name: Template(text) for name, text in (PROMPTS | overrides).items()}
