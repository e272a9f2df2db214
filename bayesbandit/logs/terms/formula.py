"""Read a formula. Formulaic parses its syntax, and nothing in it is ever run."""

import ast
import itertools
import re
from typing import NamedTuple

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.logs.reading.table import find
from bayesbandit.logs.terms.basis import (
    LEVELS,
    LINE,
    LINEAR,
    LOG,
    LOG1P,
    MOST_FACTORS,
    SPLINE,
    SQRT,
)

KINDS = {"s": SPLINE, "C": LEVELS, "log": LOG, "log1p": LOG1P, "sqrt": SQRT}
SIZES = {SPLINE: 7, LEVELS: 12}  # columns, unless a second argument says otherwise
FEWEST_COLUMNS, MOST_COLUMNS = 3, 200  # A quadratic spline has at least three.
MOST_LENGTH, MOST_VARIABLES_RAISED = 20_000, 50  # past which parsing alone would take long
_QUOTED, _EACH = re.compile(r"`([^`]*)`"), re.compile(r"(\w+)\(\s*\.\s*(,[^()]*)?\)")


class Factor(NamedTuple):
    """A function of one feature, which gives `size` columns."""

    kind: int
    feature: int
    size: int = 1


type Term = tuple[Factor, ...]  # their product; empty for the intercept


def variables(features: tuple[str, ...], intercept: int) -> dict[str, list[int]]:
    """The features that each column of the user's made: "city" has "city=Oslo" and the like."""
    made: dict[str, list[int]] = {}
    for at, name in enumerate(features):
        if at != intercept:
            made.setdefault(name.partition("=")[0] or name, []).append(at)
    return made


def quoted(name: str) -> str:
    """A name as a formula must have it."""
    return name if name.isidentifier() else f"`{name}`"


def check_syntax(formula: str) -> None:
    """Refuse what would be wrong whatever the features."""
    if not isinstance(formula, str):
        raise TypeError(f"terms must be a formula as text, not {type(formula).__name__}")
    for term in _split(formula, {"x": True}):
        for text, is_call in term:
            if is_call:
                _call(text)


def parse(formula: str, features: tuple[str, ...], intercept: int) -> list[Term]:
    """The terms, with each category spelled out as its indicators, and each spline's own line."""
    made = variables(features, intercept)
    numbers = {name: name in features for name in made}

    def factors(kind: int, name: str, size: int) -> list[Factor]:
        if (at := find(list(made), name)) is not None:
            own = list(made.values())[at]
        elif (at := find(features, name)) is not None:
            own = [at]
        else:
            raise InputError(f"the terms name {name!r}, but there are {validate.listing(made, 20)}")
        if kind not in (LINEAR, LEVELS) and all("=" in features[at] for at in own):
            raise InputError(f"{name!r} is a category, so it can have no spline, log or root")
        kinds = [(LINE, 1), (SPLINE, size)] if kind == SPLINE else [(kind, size)]
        return [
            Factor(each, at, count)
            for at in own
            for each, count in ([(LINEAR, 1)] if "=" in features[at] else kinds)
        ]

    terms: list[Term] = []
    for term in _split(formula, numbers):
        parts = [p for text, call in term for p in (_call(text) if call else [(LINEAR, text, 1)])]
        if len(parts) > MOST_FACTORS:
            raise InputError(f"a term may multiply at most {MOST_FACTORS} factors")
        terms += itertools.product(*(factors(*part) for part in parts))
        validate.problem_size(1, len(terms))
    if not terms:
        raise InputError("the terms leave nothing to fit")
    # A feature that has a spline needs no other line.
    lines = {Factor(LINEAR, f.feature): f for term in terms for f in term if f.kind == LINE}
    terms = [tuple(lines.get(factor, factor) for factor in term) for term in terms]
    return list({tuple(sorted(term)): term for term in terms}.values())


def _split(formula: str, numbers: dict[str, bool]) -> list[list[tuple[str, bool]]]:
    """Each term's factors: their text, and whether that is a call. `numbers` is what "." means."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    def each(call: re.Match[str]) -> str:
        calls = (
            f"{call[1]}({quoted(name)}{call[2] or ''})" if number else quoted(name)
            for name, number in numbers.items()
        )
        return f"({' + '.join(calls)})" if numbers else "1"

    bare = _QUOTED.sub("", formula)
    powers = [int(power) for power in re.findall(r"(?:\*\*|\^)\s*(\d+)", bare)]
    crossed = (powers or ":" in bare or "*" in bare) and re.search(r"(?<!\w)\.(?!\w)", bare)
    if len(formula) > MOST_LENGTH or max(powers, default=0) > MOST_FACTORS:
        raise InputError(
            f"terms may have {MOST_LENGTH:,} characters, and powers up to {MOST_FACTORS}"
        )
    if crossed and len(numbers) > MOST_VARIABLES_RAISED:
        raise InputError(f"'.' can be in a product for up to {MOST_VARIABLES_RAISED} columns")
    try:
        context = {"__formulaic_variables_available__": list(numbers)}
        parsed = DefaultFormulaParser().get_terms(_EACH.sub(each, formula), context=context)
    except (FormulaicError, SyntaxError, RecursionError) as error:
        raise InputError(
            f"cannot read the terms {formula!r}: {str(error).splitlines()[0]}"
        ) from None
    if "~" in bare.lstrip().removeprefix("~") or "|" in bare:
        raise InputError(
            f"terms are only the right-hand side of a formula, with no '|': {formula!r}"
        )
    return [
        [
            (factor.expr, factor.eval_method.value != "lookup")
            for factor in term.factors
            if (factor.expr, factor.eval_method.value) != ("1", "literal")
        ]
        for term in parsed.root
    ]


def _call(text: str) -> list[tuple[int, str, int]]:
    """The kind, the variable and the size of each factor in a call such as s(age, 9)."""
    names = _QUOTED.findall(text)

    def name(node: ast.expr) -> str:
        if not isinstance(node, ast.Name | ast.Attribute):
            raise ValueError
        written = ast.unparse(node)
        return names[int(written[7:])] if written.startswith("_quoted") else written

    def product(node: ast.expr) -> list[str]:
        match node:
            case ast.BinOp(left, ast.Mult(), right):
                return product(left) + product(right)
            case ast.BinOp(left, ast.Pow(), ast.Constant(int(power))) if power > 0:
                return product(left) * power
        return [name(node)]

    try:
        source = _QUOTED.sub(lambda match: f"_quoted{names.index(match[1])}", text)
        match ast.parse(source, mode="eval").body:
            case ast.Call(ast.Name("I"), [inner], []) | (ast.BinOp() as inner):
                return [(LINEAR, each, 1) for each in product(inner)]
            case ast.Call(ast.Name(function), [first, *rest], keywords) if function in KINDS:
                kind, rest = KINDS[function], rest + [k.value for k in keywords]
                match rest:
                    case []:
                        return [(kind, name(first), SIZES.get(kind, 1))]
                    case [ast.Constant(int(size))] if kind in SIZES:
                        if FEWEST_COLUMNS <= size <= MOST_COLUMNS:
                            return [(kind, name(first), size)]
    except (SyntaxError, ValueError):
        pass
    raise InputError(
        f"cannot read the term {text!r}. A term may be a column, s(x), C(x), log(x), log1p(x), "
        f"sqrt(x), I(x**2) or a product. s and C may say how many columns, from {FEWEST_COLUMNS} "
        f"to {MOST_COLUMNS}"
    )
