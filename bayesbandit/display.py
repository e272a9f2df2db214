"""How an object shows itself: a few sentences and a table, in a notebook and in a terminal."""

import textwrap
from html import escape

import pandas as pd

_STYLE = {"max_rows": 14, "index_names": False, "na_rep": "", "float_format": "{:.4g}".format}


class Shown:
    """Gives a class both displays, from its `_overview`."""

    def _overview(self) -> tuple[list[str], pd.DataFrame]:
        raise NotImplementedError

    def __repr__(self) -> str:
        lines, table = self._overview()
        table = table.rename(index=lambda label: str(label)[:40])
        return "\n".join([*map(wrap, lines), "", table.to_string(**_STYLE)])

    def _repr_html_(self) -> str:
        lines, table = self._overview()
        body = "".join(f"<p>{escape(line)}</p>" for line in lines) + table.to_html(**_STYLE)
        # These classes keep a notebook from reading the text between two $ as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def wrap(text: str) -> str:
    """A paragraph, for a terminal."""
    return textwrap.fill(text, 88, break_long_words=False, break_on_hyphens=False)
