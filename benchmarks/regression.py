"""`regression` beside a fitted Gaussian process, by four-fold cross-validation on real data. Needs [bench].

python -m benchmarks.regression [FILE.csv ...]    more data sets, with a header row and y in the last column
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from scipy import stats
from sklearn import datasets, gaussian_process, model_selection, pipeline, preprocessing
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import amortix
from amortix.tables import format_table

# Source, inputs and response. The list was fixed before any result was seen.
REAL = {
    "diabetes": (datasets.load_diabetes, ["age", "bmi", "bp", "s5"], "target"),
    "iris": (datasets.load_iris, ["sepal length (cm)", "sepal width (cm)", "petal length (cm)"], "petal width (cm)"),
    "wine": (datasets.load_wine, ["proline", "color_intensity", "flavanoids"], "alcohol"),
    "breast cancer": (datasets.load_breast_cancer, ["mean radius", "mean compactness"], "mean concavity"),
    "stackloss": (sm.datasets.stackloss, ["AIRFLOW", "WATERTEMP", "ACIDCONC"], "STACKLOSS"),
    "grunfeld": (sm.datasets.grunfeld, ["value", "capital", "year"], "invest"),
    "statecrime": (sm.datasets.statecrime, ["poverty", "single", "urban", "hs_grad"], "violent"),
    "ccard": (sm.datasets.ccard, ["AGE", "INCOME", "OWNRENT"], "AVGEXP"),
    "macrodata": (sm.datasets.macrodata, ["infl", "unemp"], "tbilrate"),
    "scotland": (sm.datasets.scotland, ["COUTAX", "UNEMPF", "MOR", "ACT"], "YES"),
}


def tables(paths):
    for path in map(Path, paths):
        yield path.stem, np.loadtxt(path, delimiter=",", skiprows=1)
    for name, (source, inputs, response) in REAL.items():
        frame = source(as_frame=True).frame if callable(source) else source.load_pandas().data
        yield name, frame[[*inputs, response]].to_numpy(float)


def fitted_process(x, y):
    """An RBF kernel with a lengthscale for each input, plus noise, by maximum marginal likelihood."""
    kernel = ConstantKernel() * RBF(np.full(x.shape[1], 0.5)) + WhiteKernel(0.1, (1e-6, 10))
    process = gaussian_process.GaussianProcessRegressor(kernel, normalize_y=True)
    return pipeline.make_pipeline(preprocessing.StandardScaler(), process).fit(x, y)


def cross_validate(model, x, y):
    """Rows of our log density, the process's, and whether our 90% interval covers; and the points we refused."""
    rows, refused = [], 0
    for known, new in model_selection.KFold(4, shuffle=True, random_state=0).split(x):
        post, process = model.condition(y=(x[known], y[known])), fitted_process(x[known], y[known])
        for point, theirs in zip(
            new, stats.norm.logpdf(y[new], *process.predict(x[new], return_std=True)), strict=True
        ):
            try:
                [low], [high] = post.predict(y=x[[point]]).interval(0.9)
                rows.append([post.log_prob(y=(x[[point]], y[[point]])).joint, theirs, low <= y[point] <= high])
            except amortix.InvalidInput:  # More than half a range beyond the data.
                refused += 1
    return np.array(rows), refused


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="CSV files with a header, whose last column is the response.")
    files = parser.parse_args().files
    warnings.simplefilter("ignore")
    regression, lines = amortix.local().model("regression"), []
    for label, table in tables(files):
        scores, left_out = cross_validate(regression, table[:, :-1], table[:, -1])
        ours, process, covered = scores.mean(0)
        lead = f"{ours - process:+.2f} +- {stats.sem(scores[:, 0] - scores[:, 1]):.2f}"
        lines.append(
            [
                label,
                str(len(table)),
                str(table.shape[1] - 1),
                f"{ours:.2f}",
                f"{process:.2f}",
                lead,
                f"{covered:.0%}",
                str(left_out),
            ]
        )
    print(format_table(["data", "points", "inputs", "Amortix", "GP", "lead", "90% covers", "refused"], lines))
