"""Mutated formulas and files either work or get a clear error. FASTREG_SLOW tries far more."""

import copy
import json
import os
import random
import re
import warnings

import numpy as np
import pytest

import fastreg as fr
from fastreg._files.document import checksum
from tests.files.test_files import MUTATIONS, places
from tests.files.test_released_files import DATA, TABLES

ROUNDS = 40 if "FASTREG_SLOW" in os.environ else 1
TABLE = TABLES[3]
FORMULAS = [
    "log(price) ~ spline(area, df=3) + poly(weight, 2) + grade * lift + month(listed) | city",
    'price ~ 0 + I(area^2 / weight > 3 & city == "Oslo"):C(grade, reference="fair") - 1',
    "sqrt(price) ~ (. - listed)^2 + spline(`area`, knots=[60, 90], extend='flat') | city^lift",
]
TOKENS = [token for text in FORMULAS for token in re.findall(r"\w+|\S", text)]
TOKENS += [
    "1e999",
    "-1",
    "__import__",
    "lambda",
    "{",
    "}",
    "%in%",
    "\\",
    "\n",
    "é",
    "None",
    "**",
    "!",
]


@pytest.mark.parametrize("seed", range(3 * ROUNDS))
def test_a_mutated_formula_fits_or_is_refused(seed):
    rng, encoder = random.Random(seed), fr.Encoder(missing="impute")
    for _ in range(150):
        tokens = re.findall(r"\w+|\S", rng.choice(FORMULAS))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(tokens))
            tokens[at : at + rng.randint(0, 2)] = rng.choices(TOKENS, k=rng.randint(0, 2))
        model = fr.Ridge(formula=re.sub(r" ?([`\"'=]) ?", r"\1", " ".join(tokens)), encoder=encoder)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)
                model.fit(TABLE, None if "~" in model.formula else TABLE.price)
        except (ValueError, TypeError) as error:
            assert _is_ours(error), model.formula  # noqa: PT017
        else:
            assert np.isfinite(model.predict(TABLE)).all(), model.formula


def _is_ours(error):
    """Whether a `raise` in fastreg gave an error, and so chose its words."""
    frame = pytest.ExceptionInfo.from_exception(error).traceback[-1]
    return "fastreg" in str(frame.path) and "raise" in str(frame.statement)


@pytest.mark.parametrize(
    "path", sorted(DATA.glob("frozen/version-3-*.json")), ids=lambda path: path.stem
)
def test_a_mutated_file_works_or_is_refused(path, tmp_path):
    rng, text = random.Random(0), path.read_text()
    for _ in range(40 * ROUNDS):
        document = json.loads(text)
        for _ in range(rng.randint(1, 2)):
            (node, key), value = rng.choice(list(places(document["model"]))), rng.choice(MUTATIONS)
            if value is ...:
                del node[key]
            else:
                node[key] = copy.deepcopy(value)
        (tmp_path / "m").write_text(json.dumps(document | {"sha256": checksum(document["model"])}))
        try:
            model = fr.load(tmp_path / "m")
        except ValueError:
            continue
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                model = fr.Ridge().fit(model) if isinstance(model, fr.Moments) else model
                assert len(model.predict(TABLE)) == len(TABLE)
        except (ValueError, TypeError) as error:
            assert _is_ours(error), (key, value)  # noqa: PT017
