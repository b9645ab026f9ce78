"""How a chat shows a program, and asks for a new version of it."""

from functools import partial

from elmjax.mutate import markers
from elmjax.mutate.fences import ends_block, fenced
from elmjax.mutate.language_model import Prompt, never, user_message
from elmjax.mutate.replies import parse_reply
from elmjax.programs.files import split_files
from elmjax.programs.languages import language_of

EACH_FILE = (
    "For each file that you change, write its name on a line, and then one code block that holds "
    "the whole file"
)


def show(program: str, suffix: str) -> str:
    """In a fence; or each of its files in one, after its name."""
    if not (files := split_files(program)):
        return fenced(program, language_of(suffix).tag)
    return "\n\n".join(f"{n}\n{fenced(text, language_of(n).tag)}" for n, text in files.items())


def chat_prompt(text: str, asked: str, parent: str, suffix: str) -> Prompt:
    """`asked` follows the text. It says how to reply with one file, whose language fills its {}."""
    parse = partial(parse_reply, parent, file=suffix)
    if not split_files(parent):
        asked = asked.format(language_of(suffix).name)
        return Prompt(user_message(text + asked), never if "```" in parent else ends_block, parse)
    scope = "; change only what lies between the EVOLVE-BLOCK markers" * bool(
        markers.blocks(parent)
    )
    return Prompt(user_message(f"{text}{EACH_FILE}{scope}."), never, parse)
