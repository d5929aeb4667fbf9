"""A server's refusals speak of tokens. Whoever gave values by name is told in those names."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from amortix.spec.errors import InvalidInput, restated
from amortix.spec.wire import Query, Token


@contextmanager
def by_name(part: str, sent: Sequence[Token | Query]) -> Iterator[None]:
    """`context[7].value` becomes `period`, or `cases[3]` for one of several observations. `part` is "context" there."""
    try:
        yield
    except InvalidInput as error:
        message = re.sub(r'\{"var": "([^"]+)", "value": \.\.\.\}', r"\1=...", error.message)
        field = error.field
        if (match := re.fullmatch(rf"{part}\[(\d+)\]\.?(.*)", field or "")) and int(match[1]) < len(sent):
            position, within = int(match[1]), match[2]
            item = sent[position]
            if isinstance(item, Query):
                field = item.var
            elif item.rows is not None:
                field = within or field
            elif item.prior is not None:
                field = f"{', '.join(item.names)}.prior"
            else:
                same = [each.var == item.var for each in sent]
                field = f"{item.var}[{sum(same[:position])}]" if sum(same) > 1 else item.var
        raise restated(error, field, message) from None
