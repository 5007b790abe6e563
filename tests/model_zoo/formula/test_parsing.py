import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cv_schemes.errors import InputError
from model_zoo.formula import Design, parse, quote_name


@pytest.mark.parametrize(
    ("text", "rhs"),
    [
        ("y ~ a*b", "a + b + a:b"),
        ("a:b + c + b:a", "c + a:b"),
        ("(a + b + c)^2 - a:b", "a + b + c + a:c + b:c"),
        ("a / b", "a + a:b"),
        ("y ~ 1", "1"),
        ("~ 1 + I(x^2)+factor(g)", "I(x ** 2) + C(g)"),
        ("x + offset(log(e)) + (x | g)", "x + offset(log(e)) + (1 + x | g)"),
        ("(1 | a/b)", "(1 | a) + (1 | a:b)"),
        ("(1 + x || g)", "(1 | g) + (0 + x | g)"),
        ("s(x, by = g)", "g + s(x, by=g)"),
        ("I(a > 0 & !b) + hinge(x, -1e-3)", "I(a > 0 and (not b)) + hinge(x, -0.001)"),
        ("Sepal.Length + class + log + log(log) + C(C)", None),
        ("`a b` + `a-b`:`50%` + âge", "`a b` + âge + `a-b`:`50%`"),
    ],
)
def test_expanded_formula_round_trips(text, rhs):
    assert parse(text).rhs == (rhs or text)
    assert parse(rhs or text).rhs == (rhs or text)


def test_columns_are_classified_by_role():
    formula = parse("I(onset > 0) ~ bs(a, 4) + C(k):b + offset(log(e)) + (1 + t | g:h)")
    assert formula.outcome_columns == ["onset"]
    assert formula.variables == ["a", "k", "b", "t"]
    assert formula.columns == ["a", "k", "b", "t", "e", "g", "h"]
    assert formula.categorical == ["k"]
    assert formula.untransformed == "a + C(k) + b + t + offset(log(e))"
    assert (formula.random[0].group, formula.random[0].slopes) == (["g", "h"], ["t"])


def test_an_outcome_expression_keeps_missing_values_missing():
    table = pd.DataFrame({"y": [4, 0, np.nan], "k": ["a", None, "b"]})
    for text, expected in [
        ("I(y > 0)", [1, 0, np.nan]),
        ("sqrt(y) / 2", [1, 0, np.nan]),
        ("k == 'b'", [0, np.nan, 1]),
    ]:
        np.testing.assert_array_equal(parse(f"{text} ~ 1").evaluate_outcome(table), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ x^2", r"I\(x\^2\).*poly\(x, 2\)"),
        ("y ~ z + (x)**2", r"I\(x\^2\)"),
        ("y ~ z:log(x)^2", r"I\(log\(x\)\^2\)"),
        ("y ~ xx", "no column 'xx'. Did you mean 'x'"),
        ("y ~ x + log(y)", "outcome 'y' is also among the predictors"),
        ("log(y) ~ x + (1 | y)", "outcome 'y' is also among"),
        ("y ~ birth year", "backticks"),
        ("y ~ per-head", "needs backticks: `per-head`"),
        ("y ~ x - z", r"for a difference write I\("),
        ("y ~ x | log(z)", "Name the columns of fixed effects"),
        ("y ~ x / 100", r"I\(x / 100\)"),
        ("y ~ x - 1", "removes the intercept"),
        ("y ~ x +", "A term is missing"),
        ("y ~ x *", "Each operator needs a term"),
        ("y ~ log(x", "brackets"),
        ("y ~ x ~ z", "more than one ~"),
        ("y ~ tan(x)", "no function 'tan'"),
        ("y ~ hinge(x)", r"like hinge\(x, 10\)"),
        ("y ~ cycle(x)", "needs its period"),
        ("y ~ poly(x, 2.5)", "degree must be a whole number"),
        ("y ~ bs(x, df=2)", "df of at least 3"),
        ("y ~ s(x, z, w)", r"te\(x, z, t\)"),
        ("y ~ s(x, x)", "repeats a coordinate"),
        ("y ~ s(x):z", r"s\(x, by=g\)"),
        ("y ~ s(x, shap='convex')", "Did you mean 'shape'"),
    ],
)
def test_invalid_formula_raises_with_advice(text, message):
    with pytest.raises(InputError, match=message):
        parse(text, ["y", "x", "z", "birth year", "per-head"])


@pytest.mark.parametrize(
    "code",
    [
        "open('{path}', 'w')",
        "I(open('{path}', 'w'))",
        "I(__import__('pathlib').Path('{path}').touch())",
        "{{open('{path}', 'w')}}",
        "bs(x, df=open('{path}', 'w'))",
        "s(x, by=open('{path}', 'w'))",
        "I([open('{path}', 'w') for x in x])",
        "I((lambda: open('{path}', 'w'))())",
        "x.to_csv('{path}')",
        "I(x[0])",
        "poly(x, **x)",
    ],
)
def test_code_raises_and_is_not_executed(code, tmp_path):
    path = tmp_path / "ran"
    for text in (f"y ~ {code}", f"{code} ~ x"):
        with pytest.raises(InputError):
            parse(text.format(path=path))
    assert not path.exists()


@pytest.mark.parametrize(
    "text",
    [
        "(" * 100 + "x" + ")" * 100,
        "I(" + "-" * 5000 + "x)",
        "I(" + "not " * 5000 + "x)",
        "*".join(f"x{j}" for j in range(40)),
        "(" + "+".join(f"x{j}" for j in range(50)) + ")^6",
        "(a + b)^999999999",
        "((a + b)^8)^8",
        "(a + b)^8^8^8",
        "poly(x, 100000)",
        "+".join(f"x{j}" for j in range(10_001)),
        "x" * 600_000,
    ],
    ids=lambda text: text[:20],
)
def test_formula_over_a_limit_raises(text):
    with pytest.raises(InputError):
        parse(text)


def test_large_real_formulas_are_within_the_limits():
    names = [f"x{j}" for j in range(2000)]
    assert len(parse(".", names).terms) == 2000
    assert len(parse(".^2", names[:60]).terms) == 60 + 60 * 59 // 2


def test_dot_excludes_reserved_columns_and_raises_on_identifiers():
    table = pd.DataFrame(np.ones((30, 6)), columns=["y", "a", "b c", "g", "e", "w"])
    text = "y ~ . + offset(log(e)) + (1 | g)"
    assert parse(text, table, exclude=["w"]).variables == ["a", "b c"]
    for name, values in [("name", [f"n{j}" for j in range(30)]), ("person_id", range(30))]:
        with pytest.raises(InputError, match=f"{name!r}, which looks like an identifier"):
            parse("y ~ .", table.assign(**{name: values}))
        assert name not in parse(f"y ~ . - {name}", table.assign(**{name: values})).columns


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text(min_size=1, max_size=8))
def test_any_column_name_can_be_quoted(name):
    formula = parse(parse(f"{quote_name(name)} + log({quote_name(name)})").rhs, [name])
    design = Design.learn(formula, pd.DataFrame({name: [1.0, np.e]}))
    np.testing.assert_allclose(design.matrix(pd.DataFrame({name: [np.e]})), [[1, np.e, 1]])


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"ab12.+-*:/^()|~,=", "s(", "I(", "C(", "'a'"]), max_size=9))
def test_any_text_parses_or_raises_input_error(words):
    try:
        formula = parse(" ".join(words), ["a", "b"])
    except InputError:
        return
    assert parse(str(formula)).rhs == formula.rhs
