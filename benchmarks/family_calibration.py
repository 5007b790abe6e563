"""Coverage of the 95% intervals of scores and coefficients with grouped rows, for each family.

Groups share an effect, and part of the predictor x; z is constant within groups. A coefficient's
truth is its estimate in a large population. A score's truth is the mean, over draws, of the score
on that population of a model fitted to one fold's training rows: the target that the report states.
The column "Score, all rows" has the model of the whole sample as its target, which scores higher.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

import workbench as wb
from cv_schemes import GroupFolds
from cv_schemes.families import get_family

POPULATION_GROUP_COUNT = 20_000


def draw_tweedie(mean, rng, power=1.5, dispersion=2.0):
    """A Poisson number of Gamma amounts."""
    count = rng.poisson(mean ** (2 - power) / (dispersion * (2 - power)))
    scale = dispersion * (power - 1) * mean ** (power - 1)
    return rng.gamma(count * (2 - power) / (power - 1), scale)


def draw_share(link, rng):
    return rng.beta(4 * expit(link), 4 * expit(-link)).round(2)


def draw_successes(link, rng):
    trials = rng.integers(1, 30, len(link))
    successes = rng.binomial(trials, draw_share(link, rng))
    return {"y": successes, "failures": trials - successes}


def draw_class(link, rng):
    utilities = np.outer(link, [0, 1, -0.5]) + rng.gumbel(size=(len(link), 3))
    return utilities.argmax(axis=1)


# Each case's family, and its outcome for a linear predictor. To add a family, add a row.
CASES = {
    "gaussian": ("gaussian", lambda link, rng: rng.normal(link)),
    "binomial": ("binomial", lambda link, rng: rng.binomial(1, expit(link))),
    "share": ("binomial", draw_share),
    "cbind": ("binomial", draw_successes),
    "poisson": ("poisson", lambda link, rng: rng.poisson(np.exp(link))),
    "negative_binomial": (
        "negative_binomial",
        lambda link, rng: rng.poisson(rng.gamma(1.5, 3 * np.exp(link) / 1.5)),
    ),
    "gamma": ("gamma", lambda link, rng: rng.gamma(2, np.exp(link) / 2)),
    "tweedie": ("tweedie", lambda link, rng: draw_tweedie(np.exp(link), rng)),
    "ordinal": ("ordinal", lambda link, rng: np.digitize(rng.logistic(link), [-1, 0, 1.5])),
    "multinomial": ("multinomial", draw_class),
}


def simulate_table(case, group_count, group_size, rng):
    """Return grouped rows with the outcome of `case`, and the left side of their formula."""
    group = np.repeat(np.arange(group_count), group_size)
    shared_x, z, effect = rng.normal(size=(3, group_count))[:, group]
    x = 0.6 * shared_x + 0.8 * rng.normal(size=len(group))
    outcome = CASES[case][1](0.5 * x + 0.3 * z + 0.5 * effect, rng)
    has_trials = isinstance(outcome, dict)
    table = pd.DataFrame(
        {"group": group, "x": x, "z": z, **(outcome if has_trials else {"y": outcome})}
    )
    return table, "cbind(y, failures)" if has_trials else "y"


def simulate_study(case, group_count, group_size, rng):
    table, outcome = simulate_table(case, group_count, group_size, rng)
    formula, family = f"{outcome} ~ x + z", CASES[case][0]
    return wb.Study(table, formula, [GroupFolds("group")], family=family, jobs=1)


def compute_population_score(study, population, rows):
    """Return the deviance explained in `population` by the model of `study`, fitted to `rows`."""
    family, y, w = get_family(study.scorer.family), population.y, population.w / len(population.w)
    model = study.build_model("hypothesis")
    model.fit(study.X.iloc[rows], study.y[rows], sample_weight=study.w[rows])
    predicted = model.predictor_.predict(population.X)
    return 1 - (w @ family.deviance(y, predicted)) / (w @ family.compute_null_deviance(y, w))


def tabulate_estimates(study, include_effects):
    """Return the coefficients and, if `include_effects`, the average effects of x."""
    table = wb.coefficients(study).coefficients
    if not include_effects:
        return table
    effects = wb.marginal_effects(study, "x", focus_values=[0]).overall
    return pd.concat([table, effects.assign(term="effect")], ignore_index=True)


def measure_coverage(case, draw_count, group_count, group_size, rng, include_effects=False):
    """Return the coverage of the headline score's interval, and of each coefficient's."""
    population = simulate_study(case, POPULATION_GROUP_COUNT, group_size, rng)
    truth = tabulate_estimates(population, include_effects)
    scores, population_scores, is_covered = [], [], []
    for _ in range(draw_count):
        study = simulate_study(case, group_count, group_size, rng)
        held = study.evaluate(["hypothesis"])["hypothesis"].held_out
        score = study.scorer.score(held, study.metric)
        scores.append((score.low, score.high))
        row_sets = study.get_splits()[0][0], slice(None)
        population_scores.append([compute_population_score(study, population, r) for r in row_sets])
        table = tabulate_estimates(study, include_effects)
        is_covered.append(truth["estimate"].between(table["low"], table["high"]))
    (low, high), targets = np.transpose(scores), np.mean(population_scores, axis=0)
    score, all_rows = (np.mean((low <= target) & (target <= high)) for target in targets)
    # Intercepts and thresholds are pooled, and so are the classes of a multinomial outcome.
    terms = truth["term"].where(truth["term"].isin(["x", "z", "effect"]), "intercept")
    coverage = pd.Series(np.mean(is_covered, axis=0)).groupby(terms, sort=False).mean()
    return {"score": score, "score_all_rows": all_rows, **coverage}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--groups", type=int, default=40)
    parser.add_argument("--group-size", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effects", action="store_true", help="add the average effect of x")
    options = parser.parse_args()
    header = "| Outcome | Score | Score, all rows | Intercept | x | z |"
    print(header + " Effect of x |" * options.effects)
    print("|---|" + "--:|" * (5 + options.effects))
    for case in options.cases:
        rng = np.random.default_rng([options.seed, list(CASES).index(case)])
        sizes = options.draws, options.groups, options.group_size
        coverage = measure_coverage(case, *sizes, rng, options.effects)
        print(f"| {case} |", " | ".join(f"{x:.1%}" for x in coverage.values()), "|", flush=True)


if __name__ == "__main__":
    main()
