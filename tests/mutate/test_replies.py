"""Replies in other languages, over several files, and with changes to frozen code."""

import numpy as np
import pytest

from elmjax import EditError, apply_edit
from elmjax.mutate.lexed_literals import LexedLiterals
from elmjax.mutate.markers import keep_frozen_code
from elmjax.mutate.replies import parse_reply
from elmjax.programs.files import join_files, split_files
from elmjax.programs.tokens import fingerprint


def marked(body, sign="// {}"):
    start, end = (sign.format(f"EVOLVE-BLOCK-{word}") for word in ("START", "END"))
    return f"{start}\n{body}\n{end}\n"


def block(old, new):
    return f"<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n"


def child_of(parent, reply, file="a.cpp"):
    return keep_frozen_code(parent, parse_reply(parent, reply, file))


@pytest.mark.parametrize("sign", ["# {}", "// {}", "! {}", "<!-- {} -->", "(* {} *)", "-- {}"])
def test_what_a_reply_changes_outside_the_blocks_is_the_parents(sign):
    parent = f"top\n{marked('a = 1', sign)}middle\n{marked('b = 1', sign)}end\n"
    reply = parent.replace("= 1", "= 2").replace("top", "top, reworded").replace("end\n", "")
    assert apply_edit(parent, f"```\n{reply}```", file="a.x") == parent.replace("= 1", "= 2")
    with pytest.raises(EditError, match="only code outside"):
        apply_edit(parent, block("middle", "centre"))


F = "int f() { return 1; }"
CPP = f'#include <cstdio>\n{marked(F)}int main() {{\n    printf("%d", f());\n}}\n'
NEW = CPP.replace("return 1", "return 2")


@pytest.mark.parametrize(
    "reply",
    [
        f"```cpp\n{NEW}```\nRun it:\n```bash\ng++ program.cpp\n```",
        f"```C++\n{marked(F.replace('1', '2'))}```",
        f"Before:\n```cpp\n{F}\n```\nAfter:\n```cpp\n{F.replace('1', '2')}\n```",
        f"```cplusplus\n{NEW}```",
        "```cpp\n" + "".join(line for line in NEW.splitlines(True) if "EVOLVE" not in line) + "```",
        block("return 1", "return 2"),
        f"```cpp\n{F.replace('1', '2')}\n```\nIt prints:\n```\nthe number two, and no more\n```",
    ],
)
def test_a_reply_in_another_language_may_hold_the_program_or_its_block(reply):
    assert child_of(CPP, reply) == NEW


def test_a_whole_program_without_its_markers_is_not_put_into_the_block():
    bare = "".join(line for line in NEW.splitlines(True) if "EVOLVE" not in line)
    with pytest.raises(EditError, match="leaves out the EVOLVE-BLOCK markers"):
        child_of(CPP, f"```cpp\n{' '.join(bare.split())}\n```")
    with pytest.raises(EditError, match="several fenced blocks"):
        child_of(CPP, "```cpp\nint g() { return 2; }\n```\n```cpp\nint f() { return g(); }\n```")


@pytest.mark.parametrize(
    ("file", "tag", "text"),
    [
        ("a.md", "markdown", "Answer so:\n```json\n{}\n```\nBe brief.\n"),
        ("a.rs", "rust", "/// ```\n/// f()\n/// ```\nfn f() {}\n"),
    ],
)
def test_a_fence_inside_the_program_does_not_end_it(file, tag, text):
    assert child_of("old\n", f"```{tag}\n{text}```\nDone.", file) == text


def test_a_helper_stays_if_another_file_may_use_it():
    helper, body = "def clip(x):\n    return x\n", "def f(x):\n    return {}\n".format
    files = {"main.py": "from util import clip\n", "my util.py": helper + body("clip(x)")}
    child = child_of(join_files(files | {"util.py": "A = 1\n"}), f"my util.py\n```\n{body(0)}```")
    assert split_files(child)["my util.py"] == helper + body(0)


FILES = {"main.c": "// See util.h\n" + marked("a = 1;"), "lib/util.h": marked("b = 1;")}
A, B = (text.replace("= 1", "= 2") for text in FILES.values())
BOTH = {"main.c": A, "lib/util.h": B}


@pytest.mark.parametrize(
    ("reply", "changed"),
    [
        (f"**main.c**\n```c\n{A}```\nAnd in `util.h`:\n```c\n{B}```", BOTH),
        (f"```c\n{join_files(BOTH)}```", BOTH),
        (f"```c main.c\n{A}```\n```c\n// File: lib/util.h\n{B}```", BOTH),
        ("main.c stays.\n\nlib/util.h\n```c\nb = 2;\n```", {"lib/util.h": B}),
        (f"main.c\n{block('= 1', '= 2')}lib/util.h\n{block('= 1', '= 2')}", BOTH),
        (f"```\nmain.c\n{block('= 1', '= 2')}\nlib/util.h\n{block('= 1', '= 2')}```", BOTH),
        (block("b = 1;", "b = 2;"), {"lib/util.h": B}),
        (f"### 1. `main.c` (new)\nIt uses `util.h`:\n```c\n{A}```", {"main.c": A}),
        (f"util.h\n```c\n{B}```\nAnd main.c, which calls util.h:\n```c\n{A}```", BOTH),
        (f"main.c\n```c\n// (unchanged)\n```\nutil.h\n```c\n{B}```", {"lib/util.h": B}),
        (f"util.h\n```c\n{B}```\nTo build main.c:\n```\ngcc -O2 main.c\n```", {"lib/util.h": B}),
        (
            "```diff\n--- a/main.c\n+++ b/main.c\n@@ -3 +3 @@\n-a = 1;\n+a = 2;\n"
            "--- a/lib/util.h\n+++ b/lib/util.h\n@@ -2 +2 @@\n-b = 1;\n+b = 2;\n```",
            BOTH,
        ),
    ],
)
def test_each_edit_goes_to_the_file_that_it_names(reply, changed):
    assert split_files(child_of(join_files(FILES), reply)) == FILES | changed


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (block("= 1", "= 2"), "must follow the name of its file, one of: main.c, lib/util.h"),
        (f"main.c\n{block('b = 1;', 'b = 2;')}", "in main.c, block 1's text is not in"),
        (f"```c\n# EVOLVE-FILE ../evaluator.py\n{B}```", "there is no file '../evaluator.py'"),
        ("main.c\n" + block("a = 1;", "# EVOLVE-FILE x.c"), "adds, removes or renames a file"),
        (f"util.h\n```c\n{B}```\n\nfast.h\n```c\n{B}```", "there is no file 'fast.h'"),
        (f"This calls util.h:\n```c\n{A}```", "seems to be that of main.c"),
        ("Both main.c and util.h look fine.", "holds no diff"),
    ],
)
def test_an_edit_of_several_files_that_is_in_doubt_says_why(reply, cause):
    with pytest.raises(EditError, match=cause):
        child_of(join_files(FILES), reply)


@pytest.mark.parametrize(
    ("suffix", "line", "free", "after"),
    [
        (".cpp", "float y = x-0.5f * v[3]; // 7.5", [0.5], "float y = x-0.0f * v[3]; // 7.5"),
        (".cpp", 'const int N = 1; puts("2.5"); i += 1;', [1], None),
        (".cpp", "#define TILE 16", [16], "#define TILE 1"),
        (".cpp", "int m = 0x1F + 017 + vec3 + 1'000;", [], None),
        (
            ".rs",
            "for i in 0..10 { y = -2.5_f64 + t.0; }",
            [-2.5],
            "for i in 0..10 { y = -9.0_f64 + t.0; }",
        ),
        (".f90", "y = 2.5d0 * 4 ! 3.5", [2.5, 4], "y = -9.0d0 * 1 ! 3.5"),
        (".R", "y <- f(1e-3, 5L) # 2.5", [0.001, 5], "y <- f(-9.0, 1L) # 2.5"),
    ],
)
def test_numbers_of_other_languages_keep_their_types(suffix, line, free, after):
    literals, frozen = LexedLiterals(suffix), "z = 9.5\n"
    template = literals.lift(frozen + marked(line))
    space = literals.usual_space(template)
    assert template.values[space.step > 0].tolist() == free
    lowest = np.where(space.step > 0, np.maximum(space.low, -9), template.values)
    assert literals.write(template, lowest, space.decimals == 0) == frozen + marked(after or line)


PYTHON = "def f(x):\n    total = min(x, 2)\n    return total\n"
C = "int f(int x) {\n  return x + 1;\n}\n"


@pytest.mark.parametrize(
    ("suffix", "one", "other", "same"),
    [
        (".py", PYTHON, 'def f( x ):\n    "Doc."\n    s = min(x,2)  # Why.\n    return s\n', True),
        (".py", PYTHON, PYTHON.replace("min", "max"), False),
        (".py", PYTHON, PYTHON.replace("x", "y"), False),  # A caller may name it.
        (".py", PYTHON, PYTHON.replace("2", "2.0"), False),
        (".py", "def f(:\n", "def g(:\n", False),
        (".c", C, "/* One\n   more. */\nint f(int x){ // Why.\n\n  return x+1;\n}\n", True),
        (".c", C, C.replace("1", "2"), False),
        (".c", C, C.replace(" {\n", "\n{\n  "), True),
        (".c", "y = a++ +b;\n", "y = a+ ++b;\n", False),
        (".c", "#define A 1\nint b;\n", "#define A 1 int b;\n", False),
        (".jl", "[a -b]\n", "[a - b]\n", False),
        (".jl", "[a - b]\n", "# Less.\n[a  -  b]  # So.\n", True),
        (".c", C, f"#pragma GCC optimize(3)\n{C}", False),
        (".c", 'char *s = "a b";\n', 'char *s = "a  b";\n', False),
        (".f90", "do i = 1, n\n", "!$omp simd\ndo i = 1, n\n", False),
        (".md", "Be brief.\n", "# Be brief.\nBe brief.\n", False),
    ],
)
def test_a_fingerprint_ignores_only_what_cannot_matter(suffix, one, other, same):
    assert (fingerprint(one, suffix) == fingerprint(other, suffix)) == same
