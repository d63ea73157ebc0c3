"""A linear model as one SQL expression. Names and levels enter only as nodes of sqlglot's tree."""

try:
    import sqlglot  # noqa: F401
except ImportError as error:
    raise ImportError("to_sql needs sqlglot. Install fastreg's sql extra.") from error

from fastreg._files.sql.dialects import render
from fastreg._files.sql.lookups import case_by_group
from fastreg._files.sql.predictions import linear_predictor, prediction

__all__ = ["case_by_group", "linear_predictor", "prediction", "render"]
