"""A formula's text as names, numbers, strings and symbols."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cv_schemes.errors import InputError

MAX_LENGTH = 500_000
MAX_DEPTH = 30

KEYWORDS = {
    "and": "and",
    "or": "or",
    "not": "not",
    "True": "True",
    "TRUE": "True",
    "False": "False",
    "FALSE": "False",
}
_NAME = r"[^\W\d][\w.]*"
_TOKEN = re.compile(
    rf"""(?P<quoted>`(?:[^`]|``)+`)
    |(?P<string>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
    |(?P<name>{_NAME})
    |(?P<symbol>%in%|\*\*|[<>=!]=|\|\||&&|%%|//|[-+*/^:~|&!<>=%,()\[\]]|\.(?!\w))
    |(?P<stray>\w+|\S)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    """One lexical unit of a formula.

    Parameters
    ----------
    kind : str
        "quoted", "string", "number", "name" or "symbol".
    text : str
    """

    kind: str
    text: str

    @property
    def column(self) -> str | None:
        """The column that this token would name."""
        if self.kind == "quoted":
            return self.text[1:-1].replace("``", "`")
        return self.text if self.kind == "name" and self.text not in KEYWORDS else None


Tokens = Sequence[Token]


def quote_name(name: str) -> str:
    """Format a column's name for a formula.

    Parameters
    ----------
    name : str
        The name as it is in the table.

    Returns
    -------
    str
        In backticks unless it is a plain identifier.

    Examples
    --------
    >>> quote_name("age"), quote_name("GDP per head")
    ('age', '`GDP per head`')
    """
    if re.fullmatch(_NAME, name) and name not in KEYWORDS:
        return name
    if name.startswith(("lag(", "diff(")):
        from model_zoo.formula.shifts import parse_shift  # That module imports this one.

        if parse_shift(name):
            return name
    return "`" + name.replace("`", "``") + "`"


def tokenize(text: str) -> list[Token]:
    """Split a formula into tokens.

    Raises `InputError` for an invalid character, unbalanced brackets, or text past the limits.

    Parameters
    ----------
    text : str

    Returns
    -------
    list[Token]
    """
    if len(text) > MAX_LENGTH:
        raise InputError(f"The formula has {len(text):,} characters. The limit is {MAX_LENGTH:,}.")
    tokens, depth = [], 0
    for match in _TOKEN.finditer(text):
        token = Token(str(match.lastgroup), match.group())
        if token.kind == "stray":
            context = text[max(0, match.start() - 20) : match.end() + 20]
            raise InputError(
                f"The formula cannot hold {token.text!r} (in {context!r}). If it is part of a "
                "column's name, put the whole name in backticks, as in `income ($)`."
            )
        depth += _get_depth_change(token)
        if depth > MAX_DEPTH:
            raise InputError(f"The formula nests brackets more than {MAX_DEPTH} deep. Simplify it.")
        if depth < 0:
            break
        tokens.append(token)
    if depth:
        raise InputError(
            f"The brackets in {truncate_text(text)!r} do not match. Close each one once."
        )
    return tokens


def split_tokens(tokens: Tokens, *symbols: str) -> Iterator[tuple[str, Tokens]]:
    """Yield the pieces between `symbols` outside brackets, each with the symbol before it.

    Parameters
    ----------
    tokens : Tokens
    *symbols : str

    Yields
    ------
    tuple[str, Tokens]
        The preceding symbol, which is empty for the first piece, and the piece.
    """
    depth, start, symbol = 0, 0, ""
    for index, token in enumerate(tokens):
        depth += _get_depth_change(token)
        if depth == 0 and token.text in symbols:
            yield symbol, tokens[start:index]
            start, symbol = index + 1, token.text
    yield symbol, tokens[start:]


def find_closing_bracket(tokens: Tokens, opening: int) -> int:
    """Return the index in `tokens` of the bracket that closes the one at index `opening`.

    Parameters
    ----------
    tokens : Tokens
    opening : int

    Returns
    -------
    int
    """
    index, depth = opening, 1
    while depth:
        index += 1
        depth += _get_depth_change(tokens[index])
    return index


def format_tokens(tokens: Tokens) -> str:
    """Return `tokens` as text for an error message.

    Parameters
    ----------
    tokens : Tokens

    Returns
    -------
    str
    """
    spaced = " ".join(token.text for token in tokens)
    return truncate_text(re.sub(r"(?<=\w) (?=\()|(?<=[(\[^]) | (?=[)\],^])", "", spaced))


def truncate_text(text: str) -> str:
    """Return `text` with at most 120 characters, for an error message.

    Parameters
    ----------
    text : str

    Returns
    -------
    str
    """
    return text if len(text) <= 120 else text[:117] + "..."


def _get_depth_change(token: Token) -> int:
    return (token.text in ("(", "[")) - (token.text in (")", "]"))
