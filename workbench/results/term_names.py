"""The names of a design's columns, as a sentence gives them."""

import re

# A level is any text, so it ends at the bracket before the next factor or the end of the name.
LEVEL = re.compile(r"\[T\.(.*?)\](?=:|$| at )", re.DOTALL)


def format_term_name(name: str) -> str:
    """Return a coefficient's `name` with each level spelled out.

    Examples
    --------
    >>> format_term_name("Diet[T.lupins]"), format_term_name("C(rooms)[T.2]:age")
    ('Diet = lupins', '(rooms = 2):age')
    """
    name = re.sub(r"\bC\((\w+)\)(?=\[T\.)", r"\1", name)
    pieces = LEVEL.split(name)
    if len(pieces) == 3 and ":" not in pieces[0] + pieces[2]:
        return f"{pieces[0]} = {pieces[1]}{pieces[2]}"
    for index in range(0, len(pieces) - 1, 2):
        before, colon, factor = pieces[index].rpartition(":")
        pieces[index : index + 2] = f"{before}{colon}({factor} = ", f"{pieces[index + 1]})"
    return "".join(pieces)
