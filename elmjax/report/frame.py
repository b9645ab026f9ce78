"""Fills a template to make a report: one file, which loads nothing from outside."""

import base64
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from elmjax.core import printable

HERE = Path(__file__).parent


def fill(template: str, name: str, **content: Any) -> str:
    script, style = ((HERE / file).read_text("utf-8") for file in ("player.js", "page.css"))
    return _TEMPLATES.get_template(template).render(
        name=printable(name),
        style=Markup(style + HtmlFormatter().get_style_defs("pre")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **content,
    )


def _share(value: float | None) -> str:
    return "none" if value is None else f"{value:.0%}"


def _number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.1f}".removesuffix(".0") if 10 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"


def _code(text: str, language: str) -> Markup:
    """Pygments escapes all that it is given."""
    shown = "\t".join(map(printable, text.split("\t")))
    return Markup(highlight(shown, *_highlighter(language)))


@cache
def _highlighter(language: str) -> tuple[Any, Any]:
    try:
        lexer = get_lexer_by_name(language)
    except ClassNotFound:
        lexer = get_lexer_by_name("text")
    return lexer, HtmlFormatter(nowrap=True)


_TEMPLATES = Environment(
    loader=FileSystemLoader(HERE), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters.update(
    code=_code, count="{:,}".format, number=_number, share=_share, printable=printable
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
