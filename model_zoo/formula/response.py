"""The left side of a formula: an expression, or `cbind(successes, failures)`."""

import ast

from cv_schemes.errors import InputError
from model_zoo.formula.factors import make_expression_factor
from model_zoo.formula.formula import Factor


def make_response_factor(tree: ast.expr) -> Factor:
    """Validate the left side `tree`, and return it as a factor.

    Parameters
    ----------
    tree : ast.expr

    Returns
    -------
    Factor
        For `cbind`, its argument is the share of successes, which is 0 without trials. Its options
        are the factors `successes` and `failures`.
    """
    match tree:
        case ast.Call(ast.Name("cbind"), [successes, failures], []):
            counts = {"successes": successes, "failures": failures}
            options = {role: make_expression_factor(node) for role, node in counts.items()}
            trials = ast.BinOp(successes, ast.Add(), failures)
            divisor = ast.Call(ast.Name("pmax"), [trials, ast.Constant(1e-200)], [])
            share = ast.BinOp(successes, ast.Div(), divisor)
            return Factor(ast.unparse(tree), None, (share,), options)
        case ast.Call(ast.Name("cbind")):
            raise InputError(
                f"Cannot read {ast.unparse(tree)}. Write it like cbind(successes, failures)."
            )
        case ast.Call(ast.Name("C" | "factor" | "ordered"), [column, *_]):
            raise InputError(
                f"The left side cannot be {ast.unparse(tree)}. Write {ast.unparse(column)} alone, "
                "with --family ordinal for ordered classes or --family multinomial for others."
            )
    return make_expression_factor(tree)
