"""Docstring entries that several public names share."""

import re

_METRIC_ROWS = """
y_true, y_pred : array-like of shape (n,) or (n, n_targets)
    A vector and a single column are the same thing; nothing else broadcasts.
sample_weight : array-like of shape (n,), optional
    Rows of weight zero do not count."""

_ENTRIES = {
    "metric_rows": _METRIC_ROWS,
    "power": """
power : float, default=0
    The variance goes as the mean to this power: 0 is normal, 1 Poisson, 2 Gamma and 3 inverse
    Gaussian. Between 1 and 2, y is continuous but may be zero.""",
    "pinball": """
alpha : float, default=0.5
    The quantile that is predicted.
multioutput : {"uniform_average", "raw_values"} or array-like
    How to combine targets: their mean, each on its own, or a weighted mean.""",
    "newton": """
max_iter : int, default=100
    The most Newton steps.
tol : float, default=1e-10
    Stop once a step changes the linear predictor by no more than this, in its own scale.""",
    "glm_alpha": """
alpha : float, default=0
    The strength of a ridge penalty. scikit-learn's default is 1.""",
    "glm_unused": """
solver, warm_start, verbose
    Accepted for scikit-learn's sake. They cannot change an exact answer.""",
    "exposure": """
exposure : array-like of shape (n,) or str, optional
    Each row's time at risk or size, or the column of X that holds it. The
    mean is proportional to it.""",
    "metric_arguments": _METRIC_ROWS
    + """
multioutput : {"uniform_average", "raw_values", "variance_weighted"} or array-like
    How to combine targets: their mean, each on its own, or a mean weighted by their
    variances or by the given numbers.""",
    "covariance": """
groups : array-like of shape (n,), str, or a list of those, optional
    The clusters, or the column of X that holds them. ``"cluster"`` takes up to five kinds.
lags : int, optional
    How far ``"HAC"`` looks; by default ``4 * (n / 100) ** (2 / 9)``.
order : array-like of shape (n,) or str, optional
    For ``"HAC"``: the times, or the column of X, to sort the rows by.
level : float, default=0.95""",
    "weight_type": """
weight_type : {"precision", "frequency"}, default="precision"
    Whether a row of weight 2 is one row with half the variance, or two rows. Rows of weight
    zero do not count.""",
    "X": "X : array-like, sparse matrix or data frame of shape (n, n_features)",
    "y": """
y : array-like of shape (n,) or (n, n_targets)
    Not needed if a formula has a left side.
sample_weight : array-like of shape (n,), optional
    Non-negative. A weight of 2 counts a row twice.""",
    "fit_intercept": """
fit_intercept : bool, default=True
    Whether to fit an intercept, which is never penalised.""",
    "positive": """
positive : bool, default=False
    Keep every coefficient at zero or above.""",
    "penalty": """
standardize : bool, default=False
    Penalise each coefficient times its feature's standard deviation in the training rows.
    Coefficients are still given in the data's own units.
penalty_factor : array-like or dict, optional
    Multiplies the penalty of each column, or of the columns named; 0 leaves one unpenalised.
bounds : tuple or dict, optional
    ``(lower, upper)``, each None, a number or one number per column; or a dict from column
    names to such pairs.""",
    "stopping": """
tol : float, default=1e-10
    Stop once the duality gap is at most ``tol * var(y)``.
max_iter : int, default=1000
    The most sweeps of coordinate descent for one alpha.""",
    "grid": """
alphas : int or array-like, default=100
    The size of a geometric grid, or the strengths themselves. With this and `eps` at their
    defaults, the grid goes on at either end until no alpha beyond it is more than 1% better.
eps : float, default=1e-3
    The grid's smallest alpha, as a share of the least that zeroes every coefficient.""",
    "path": """
alpha_ : float
alphas_ : ndarray of shape (n_alphas,)
mse_path_ : ndarray of shape (n_alphas, n_folds)
coef_path_ : ndarray of shape (n_features, n_alphas)
    The fit to all rows at every alpha.
intercept_path_ : ndarray of shape (n_alphas,)
dual_gap_ : float
n_iter_ : int""",
    "cv": """
cv : int, splitter or list of (train, test) indices, default=5 folds
    A number cuts the rows into that many consecutive folds, and warns if y drifts along them.""",
    "shuffle": """
shuffle : bool, default=False
    With a number as `cv`, deal the rows to the folds at random.""",
    "seed": """
random_state : int, numpy.random.RandomState or numpy.random.Generator, optional
    For `shuffle`. All but a `Generator` give scikit-learn's folds.""",
    "scoring": """
groups : array-like of shape (n,) or str, optional
    Passed to the splitter. A string names a column of X.
scoring : str or callable, optional
    A scikit-learn scorer or its name; higher is better. By default, the estimator's own
    `score`: R2, or D2 for a generalised linear model.""",
    "params": """
params : dict, optional
    Passed to `fit` alone. Values with one entry per row are cut to the training rows.""",
    "tree": """
max_depth : int, optional
min_samples_split, min_samples_leaf : int or float, default=2 and 1
    The fewest distinct rows to split, and to leave in a leaf; a float is a share of the rows.
max_features : int, float, "sqrt" or "log2", default=all
    How many random features each split tries. A text column has one feature per level.
criterion : {"squared_error"}
random_state : int or numpy.random.Generator, optional
    Also settles ties between features.""",
    "tree_fitted": """
feature_importances_ : ndarray of shape (n_columns,)
    Each column's share of the squared error that splits removed.
n_features_in_, n_outputs_ : int
feature_names_in_ : ndarray of str""",
    "report": """
report : Diagnosis
    From `fastreg.diagnose`.""",
    "ax": """
ax : matplotlib Axes, optional

Returns
-------
matplotlib Axes""",
    "rule": """
rule : {"min", "1se"}, default="min"
    Choose the least error, or the simplest model within one standard error of it.""",
    "verbose": """
verbose : bool, default=False
    Show a progress bar.""",
    "original_scale": """
original_scale : bool, default=False
    Undo a ``log``, ``log1p`` or ``sqrt`` on the left side of a formula. That gives a median of the
    target, which is under its mean.""",
    "formula": """
formula : str, optional
    The terms in R's syntax, such as ``"log(wage) ~ educ * female + spline(age, df=4) | firm"``.
    With a left side, no method needs y.""",
    "common": """
encoder : Encoder, optional
    What to do with missing values and with rare or unseen levels.
n_jobs : int, optional
    Threads; by default, all the cores that the process may use. It never changes a result.""",
    "fitted": """
coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    A text column of a frame has one feature per level; see `coef_table`.
intercept_ : float or ndarray of shape (n_targets,)
feature_importances_ : ndarray of shape (n_columns,)
    For each column of X, the standard deviation of its part in the training predictions.
n_features_in_ : int
feature_names_in_ : ndarray of str
    Only after a fit to a frame with text column names.""",
}


def documented[Documented](thing: Documented) -> Documented:
    """Replace each docstring line of the form ``{name}`` with that entry."""

    def entry(match: re.Match[str]) -> str:
        return "\n".join(
            line and match[1] + line for line in _ENTRIES[match[2]].strip().splitlines()
        )

    thing.__doc__ = re.sub(r"^( *)\{(\w+)\}$", entry, thing.__doc__ or "", flags=re.MULTILINE)
    return thing
