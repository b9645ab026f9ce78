"""What elmjax knows of each language. A program in any other is treated as plain text."""

import re
from pathlib import PurePath
from typing import NamedTuple

START, END = "EVOLVE-BLOCK-START", "EVOLVE-BLOCK-END"
# A line that holds a marker, after the comment sign of any language.
MARKER = re.compile(
    rf"^[ \t]*(?:#+|//+|/\*+|\(\*|<!--|--+|[!%;']+)[ \t]*({START}|{END})\b.*\n?", re.M
)


class Language(NamedTuple):
    name: str
    suffixes: str  # These and the next two are lists of words.
    tags: str  # Of a Markdown fence. The first is the usual one, and names Pygments' lexer.
    tools: str = ""  # The programs that may compile it or run it.
    comment: str = "# {}"

    @property
    def tag(self) -> str:
        return self.tags.split()[0]


PYTHON = Language("Python", ".py", "python py python3 py3")
LANGUAGES = (
    PYTHON,
    Language("C", ".c", "c", "gcc clang cc", "// {}"),
    Language(
        "C++", ".cpp .cc .cxx .hpp .hh .h", "cpp c++ cc cxx hpp h c", "g++ clang++ c++", "// {}"
    ),
    Language("CUDA", ".cu .cuh", "cuda cu cpp c++", "nvcc", "// {}"),
    Language("Fortran", ".f90 .f95 .f03 .f08", "fortran f90 f95", "gfortran flang ifx", "! {}"),
    Language("Go", ".go", "go golang", "go", "// {}"),
    Language("Haskell", ".hs", "haskell hs", "ghc runghc", "-- {}"),
    Language("Java", ".java", "java", "javac java", "// {}"),
    Language("JavaScript", ".js .mjs", "javascript js", "node deno bun", "// {}"),
    Language("Julia", ".jl", "julia jl", "julia"),
    Language("Lean", ".lean", "lean lean4", "lean lake", "-- {}"),
    Language("Lua", ".lua", "lua", "lua luajit", "-- {}"),
    Language("Perl", ".pl", "perl pl", "perl"),
    Language("R", ".r", "r", "Rscript"),
    Language("Ruby", ".rb", "ruby rb", "ruby"),
    Language("Rust", ".rs", "rust rs", "rustc cargo", "// {}"),
    Language("shell", ".sh", "bash sh shell", "bash"),
    Language("SQL", ".sql", "sql", "", "-- {}"),
    Language("Swift", ".swift", "swift", "swiftc swift", "// {}"),
    Language("TypeScript", ".ts", "typescript ts", "tsc deno bun node", "// {}"),
    Language("Wolfram", ".wl .wls", "mathematica wolfram wl", "wolframscript", "(* {} *)"),
)
# These hold prose or data, whose every word may matter.
TEXTS = (
    Language("JSON", ".json", "json json5", "", "// {}"),
    Language("Markdown", ".md", "markdown md", "", "<!-- {} -->"),
    Language("text", ".txt", "text txt plaintext"),
    Language("YAML", ".yaml .yml", "yaml yml"),
)
_BY_SUFFIX = {s: language for language in LANGUAGES + TEXTS for s in language.suffixes.split()}


def language_of(file: str) -> Language:
    """By a file's name, or its suffix. A language that is not listed is named after that."""
    suffix = PurePath(f"_{file}").suffix.lower()
    tag = suffix[1:] if re.fullmatch(r"\.\w+", suffix) else "text"
    return _BY_SUFFIX.get(suffix) or Language(tag, suffix, tag)


def is_code(file: str) -> bool:
    return language_of(file) in LANGUAGES
