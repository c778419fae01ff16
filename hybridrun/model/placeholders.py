"""Putting values into a shell script at its `{name}` placeholders, so that they stay text.

A plain word is written into the script. Any other value is read from a variable when the script
runs, because a shell does not take what a variable holds for code. This module reads the script to
learn which quotes that variable needs, and which words are scripts for another shell.
"""

import functools
import itertools
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import NamedTuple

from hybridrun.model.errors import BadInput

PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")

_PLAIN = re.compile(r"[\w@%+=:./-]+", re.ASCII)
_ARITHMETIC = r"\$?\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)"
_HEREDOC = r"""0?<<(-?)[ \t]*((?:'[^']*'|"[^"]*"|\\.|[^\s;&|()<>'"\\])+)"""
_BEFORE_A_COMMAND = r"(?s)\w+=.*|if|then|elif|else|while|until|do|!|\{|time|command|builtin"
_SHELL = re.compile(r"(?:.*/)?(?:ba|da|z|k)?sh|\$\{?(?:SHELL|BASH)\}?")
_MOST_WORDS = 50
"""How far into a command to look for a shell, so that a long command is read in linear time."""
_MOST_NESTED = 500_000
"""How much text may be read and written for inner shells. Each level can double the quoting."""
_LONGEST_INDEX = 1000
_COMPARISONS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")


class Value(NamedTuple):
    text: str
    variable: str
    """The environment variable that holds the same text when the script runs."""


def filled_in(script: str, values: Mapping[str, Value]) -> str:
    plain = {name: value.text for name, value in values.items() if _PLAIN.fullmatch(value.text)}
    variables = tuple((name, value.variable) for name, value in values.items())
    try:
        script = _with_variables(script, variables, frozenset(plain))
    except RecursionError:
        raise BadInput("the command's brackets are nested too deeply; move it to a file") from None
    return PLACEHOLDER.sub(lambda match: plain.get(match[1], match[0]), script)


@functools.lru_cache(64)  # The jobs of a sweep differ in their values, but seldom in this result.
def _with_variables(
    script: str, variables: tuple[tuple[str, str], ...], plain: frozenset[str]
) -> str:
    return _Rewriter(script, dict(variables), plain, _Allowance()).commands()


class _Quoting(Enum):
    """Each value shows how a variable is written there. It fails if the variable is gone."""

    NONE = '"${%s?}"'
    DOUBLE = "${%s?}"
    SINGLE = """'"${%s?}"\'"""
    ANSI = """'"${%s?}"$\'"""


class _Piece(NamedTuple):
    """A part of a word, or of a here-document."""

    written: str
    """Its text in the new script."""
    meaning: str
    """What the shell makes of it. For an expansion, a word that expands to the same."""
    is_expansion: bool = False


class _Heredoc(NamedTuple):
    position: int
    """Which part of the new script has its operator and its delimiter."""
    strips_tabs: bool
    delimiter: str
    is_code: bool


class _Allowance:
    """The rewriters of one script share it."""

    def __init__(self) -> None:
        self._left = _MOST_NESTED

    def spend(self, text: str) -> None:
        self._left -= len(text)
        if self._left < 0:
            raise BadInput(
                f"the command's nested shells and here-documents come to over {_MOST_NESTED:,} "
                "characters; move them to a file"
            )


class _Rewriter:
    """It replaces placeholders by variables, except where a plain word may safely stand."""

    def __init__(
        self,
        script: str,
        variables: Mapping[str, str],
        plain: frozenset[str],
        allowance: _Allowance,
    ) -> None:
        self._script = script
        self._variables = variables
        self._plain = plain
        self._allowance = allowance
        self._has_tests = "[[" in script
        self._at = 0

    def commands(self, closer: str = "") -> str:
        """Rewrite up to the end of the script, or of the substitution that `closer` ends."""
        parts: list[str] = []
        words: list[str] = []
        heredocs: list[_Heredoc] = []
        brackets = cases = 0
        is_piped = False
        while self._at < len(self._script):
            if self._script[self._at] == closer and (closer == "`" or brackets == cases == 0):
                break
            if gap := self._take(
                r"[ \t]+|\\\n|#[^\n`]*" if closer == "`" else r"[ \t]+|\\\n|#.*?$"
            ):
                parts.append(gap[0])
            elif arithmetic := self._take(_ARITHMETIC):
                parts.append(self._checked(arithmetic[0]))
            elif operator := self._take(_HEREDOC):
                strips_tabs, is_code = bool(operator[1]), _reads_code(words)
                heredocs.append(_Heredoc(len(parts), strips_tabs, operator[2], is_code))
                parts.append(operator[0])
            elif redirection := self._take(r"(?:\d*|&)(?:<<<|[<>]+[&|]?)[ \t]*"):
                is_code = "<<<" in redirection[0] and _reads_code(words)
                parts.append(redirection[0] + self._word(closer, is_code))
            elif separator := self._take(r"[;&|()\n]"):
                if heredocs and is_piped and _reads_code(words):
                    heredocs[-1] = heredocs[-1]._replace(is_code=True)
                parts.append(separator[0])
                words, is_piped = [], separator[0] == "|"
                brackets = max(0, brackets + (separator[0] == "(") - (separator[0] == ")"))
                while heredocs and separator[0] == "\n":
                    parts.append(self._heredoc(heredocs.pop(0), parts))
            else:
                start = self._at
                parts.append(self._word(closer, _takes_code(words)))
                word = self._script[start : self._at]
                self._check_operands(words, word)
                if not words:
                    cases = max(0, cases + (word == "case") - (word == "esac"))
                if words or not re.fullmatch(_BEFORE_A_COMMAND, word):
                    words.append(word)
        return "".join(parts)

    def _inner(self, script: str) -> "_Rewriter":
        self._allowance.spend(script)
        return _Rewriter(script, self._variables, self._plain, self._allowance)

    def _check_operands(self, words: list[str], word: str) -> None:
        """Refuse text in the commands that do arithmetic."""
        previous = words[-1] if words else ""
        is_compared = self._has_tests and (word in _COMPARISONS or previous in _COMPARISONS)
        if is_compared or words[:1] == ["let"] or words[:2] in (["declare", "-i"], ["local", "-i"]):
            self._checked(f"{previous} {word}")

    def _word(self, closer: str, is_code: bool) -> str:
        end = r"[ \t\n;&|()<>`]" if closer == "`" else r"[ \t\n;&|()<>]"
        return self._joined(self._pieces(_Quoting.NONE, end), shlex.quote if is_code else None)

    def _heredoc(self, heredoc: _Heredoc, parts: list[str]) -> str:
        """Rewrite its body. A quoted delimiter loses its quotes, so that variables expand."""
        delimiter = re.sub(r"""['"\\]""", "", heredoc.delimiter)
        tabs = r"\t*" if heredoc.strips_tabs else ""
        whole = self._take(rf"(.*?)(?:^{tabs}{re.escape(delimiter)}$\n?|\Z)")
        assert whole is not None
        body = whole[1]
        if not self._names_in(body):
            return whole[0]
        if delimiter != heredoc.delimiter:
            body = _escaped(body)
        if heredoc.strips_tabs:
            body = re.sub(r"(?m)^\t+", "", body)
        inner = self._inner(body)
        pieces = inner._pieces(_Quoting.DOUBLE, r"\Z")
        body = inner._joined(pieces, _escaped if heredoc.is_code else None)
        # No plain word has a caret, so no value can make the line that ends the document.
        delimiter = "END^" + max(re.findall(r"\^+", body), default="")
        parts[heredoc.position] = f"<<{delimiter}"
        return f"{body}{delimiter}\n"

    def _joined(self, pieces: list[_Piece], quote_code: Callable[[str], str] | None) -> str:
        """Join the pieces. If another shell is to run them, rewrite the script that it gets."""
        written = "".join(piece.written for piece in pieces)
        script = "".join("\0" if piece.is_expansion else piece.meaning for piece in pieces)
        if quote_code is None or not self._names_in(script):
            return written
        rewritten = self._inner(script).commands()
        self._allowance.spend(rewritten)
        expansions = [piece for piece in pieces if piece.is_expansion]
        between = (p.written if quote_code is _escaped else p.meaning for p in expansions)
        texts = map(quote_code, rewritten.split("\0"))
        return "".join(map("".join, itertools.zip_longest(texts, between, fillvalue="")))

    def _pieces(self, quoting: _Quoting, end: str) -> list[_Piece]:
        pieces: list[_Piece] = []
        while self._at < len(self._script) and not self._sees(end):
            follows_name = bool(pieces) and re.fullmatch(r"\$\w+", pieces[-1].written) is not None
            pieces += self._next(quoting, end, follows_name)
        return pieces

    def _next(self, quoting: _Quoting, end: str, follows_name: bool) -> Iterator[_Piece]:
        if name := self._placeholder_at(self._at):
            self._at += len(name) + 2
            # Even a plain word could lengthen a variable's name, or name a file descriptor.
            is_risky = follows_name or self._sees(r"[<>]")
            is_safe = name in self._plain and not is_risky
            written = f"{{{name}}}" if is_safe else quoting.value % self._variables[name]
            yield _Piece(written, f"{{{name}}}")
        elif quoting is not _Quoting.SINGLE and self._sees(r"\\"):
            yield self._escape(quoting, end)
        elif quoting in (_Quoting.NONE, _Quoting.DOUBLE) and (written := self._expansion(quoting)):
            yield _Piece(written, f'"{written}"' if quoting is _Quoting.DOUBLE else written, True)
        elif quoting is _Quoting.NONE and (opener := self._take(r"""\$?['"]""")):
            inside = {"'": _Quoting.SINGLE, "$'": _Quoting.ANSI}.get(opener[0], _Quoting.DOUBLE)
            yield _Piece(opener[0], "")
            yield from self._pieces(inside, opener[0][-1])
            yield _Piece(self._text("."), "")
        else:
            text = self._text(r"[\w=./-]+|.")
            yield _Piece(text, text)

    def _escape(self, quoting: _Quoting, end: str) -> _Piece:
        if self._placeholder_at(self._at + 1):  # The backslash must not escape the replacement.
            self._at += 1
            return _Piece("", "") if quoting is _Quoting.NONE else _Piece("\\\\", "\\")
        written = self._text(r"\\.?")
        if quoting is _Quoting.ANSI:
            return _Piece(written, f"$'{written}'", True)
        is_escape = quoting is _Quoting.NONE or written[-1] in "$`\\\n" or written[-1] == end
        return _Piece(written, written[1:].strip("\n") if is_escape else written)

    def _expansion(self, quoting: _Quoting) -> str:
        """Rewrite the variable or the substitution that begins here, if one does."""
        if self._sees(r"\$") and (arithmetic := self._take(_ARITHMETIC)):
            return self._checked(arithmetic[0])
        if opener := self._take(r"\$\(|`"):
            return opener[0] + self.commands("`" if opener[0] == "`" else ")") + self._text(".")
        if self._take(r"\$\{"):
            if index := self._sees(r"\w+(?:\[[^]]*|:(?![-=?+])[^}]*\})"):
                if len(index[0]) > _LONGEST_INDEX:
                    problem = f"an index in ${{...}} is over {_LONGEST_INDEX:,} characters"
                    raise BadInput(f"{problem}; close its bracket, or move it to a file")
                self._checked(index[0])
            inside = "".join(piece.written for piece in self._pieces(quoting, r"\}"))
            return "${" + inside + self._text(".")
        return self._text(r"\$(?:[A-Za-z_]\w*|[\d@*#?$!-])")

    def _checked(self, arithmetic: str) -> str:
        """In arithmetic, bash runs even what a variable holds."""
        if unsafe := self._names_in(arithmetic) - self._plain:
            raise BadInput(f"{{{min(unsafe)}}} is in the shell's arithmetic; give it only numbers")
        return arithmetic

    def _names_in(self, text: str) -> set[str]:
        return self._variables.keys() & PLACEHOLDER.findall(text)

    def _placeholder_at(self, position: int) -> str | None:
        match = PLACEHOLDER.match(self._script, position)
        return match[1] if match and match[1] in self._variables else None

    def _sees(self, pattern: str) -> re.Match[str] | None:
        return _compiled(pattern).match(self._script, self._at)

    def _take(self, pattern: str) -> re.Match[str] | None:
        if match := self._sees(pattern):
            self._at = match.end()
        return match

    def _text(self, pattern: str) -> str:
        return match[0] if (match := self._take(pattern)) else ""


@functools.lru_cache(128)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.DOTALL | re.MULTILINE)


def _escaped(text: str) -> str:
    """Return text as it is written in a here-document that expands variables."""
    return re.sub(r"[\\$`]", r"\\\g<0>", text)


def _shell_options(words: list[str]) -> tuple[str, bool] | None:
    """If a shell is among the words, return its options' letters, and whether it has an operand."""
    rest = map(str.strip, words[:_MOST_WORDS], itertools.repeat("'\""))
    if not any(map(_SHELL.fullmatch, rest)):  # It stops just after the shell.
        return None
    letters = ""
    for word in rest:
        if not word.startswith(("-", "+")):
            return letters, True
        if not word.startswith("--"):
            letters += word[1:]
            if word[-1] in "oO":
                next(rest, None)
    return letters, len(words) > _MOST_WORDS


def _reads_code(words: list[str]) -> bool:
    """Tell whether the command is a shell that runs its standard input."""
    letters, has_operand = _shell_options(words) or ("c", True)
    return "c" not in letters and ("s" in letters or not has_operand)


def _takes_code(words: list[str]) -> bool:
    """Tell whether a shell will run the word that follows these."""
    options = _shell_options(words) if len(words) <= _MOST_WORDS else None
    letters, has_operand = options or ("", True)
    return words[:1] == ["eval"] or words == ["trap"] or ("c" in letters and not has_operand)
