"""How one strategy's text and trees differ from another's."""

from elmjax.tasks.trading.gptl import Comparison, Logic, Series, nodes, show
from elmjax.tasks.trading.parser import TOKEN, parse

# The slightest first. A subtree, a crossover and a new signal all look like a rewrite.
KINDS = ("parameter", "indicator", "comparator", "logic", "clause", "rewrite")


def syntax_distance(parent, child):
    """Levenshtein's, on GPTL's tokens, as a share of the longer program."""
    a, b = (TOKEN.findall(show(parse(program))) for program in (parent, child))
    row = list(range(len(b) + 1))
    for i, left in enumerate(a, 1):
        above, row = row, [i]
        for j, right in enumerate(b):
            row.append(min(above[j] + (left != right), above[j + 1] + 1, row[j] + 1))
    return row[-1] / max(len(a), len(b))


def kind_of_edit(parent, child):
    """The largest kind among the differences."""
    found = [k for pair in zip(parse(parent), parse(child), strict=True) for k in _kinds(*pair)]
    return max(found, key=KINDS.index, default="parameter")


def _kinds(old, new):
    if old == new:
        return
    if isinstance(old, Comparison) and isinstance(new, Comparison):
        own = {"comparator"} if old.comparator != new.comparator else set()
        changes = [(a, b) for a, b in zip(old[1:], new[1:], strict=True) if a != b]
        sources = [_source(a) != _source(b) for a, b in changes]
        own |= {"indicator" if source else "parameter" for source in sources}
        yield from ["rewrite"] if sum(sources) + ("comparator" in own) > 1 else own
    elif isinstance(old, Logic) and isinstance(new, Logic) and len(old[1]) == len(new[1]):
        yield from ["logic"] * (old.operator != new.operator)
        for pair in zip(old.operands, new.operands, strict=True):
            yield from _kinds(*pair)
    else:
        before, after = ({n for n in nodes(s) if isinstance(n, Comparison)} for s in (old, new))
        yield (
            "logic"
            if before == after
            else "clause"
            if before < after or after < before
            else "rewrite"
        )


def _source(numeric):
    return numeric[:2] if isinstance(numeric, Series) else None
