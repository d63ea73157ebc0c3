"""Objects whose parameters are the fields of a dataclass, as scikit-learn expects them."""

import copy
from dataclasses import fields
from typing import Any, ClassVar, Self


class Parameters:
    """Getting, setting, printing and cloning parameters."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name.

        Parameters
        ----------
        deep : bool, default=True
            Also give the parameters of nested objects, as ``outer__inner``.

        Returns
        -------
        dict
        """
        params = {field.name: getattr(self, field.name) for field in fields(self)}
        if not deep:
            return params
        for name, value in list(params.items()):
            if hasattr(value, "get_params") and not isinstance(value, type):
                params |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters by the names that `get_params` gives.

        Parameters
        ----------
        **params

        Returns
        -------
        self
        """
        known = self.get_params(deep=False)
        for key in params:
            if key.partition("__")[0] not in known:
                raise ValueError(
                    f"Invalid parameter {key!r} for {type(self).__name__}. Choose from "
                    f"{list(known)}."
                )
        for key in sorted(params, key=lambda key: "__" in key):
            name, _, inner = key.partition("__")
            if inner:
                getattr(self, name).set_params(**{inner: params[key]})
            else:
                setattr(self, name, params[key])
        return self

    def __repr__(self) -> str:
        shown = [
            f"{field.name}={getattr(self, field.name)!r}"
            for field in fields(self)
            if repr(getattr(self, field.name)) != repr(field.default)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __sklearn_clone__(self) -> Self:
        return type(self)(**{name: clone(value) for name, value in self.get_params(False).items()})


def clone(value: Any) -> Any:
    """Return an unfitted copy of an estimator, or a deep copy of anything else."""
    if hasattr(value, "__sklearn_clone__") and not isinstance(value, type):
        return value.__sklearn_clone__()
    return copy.deepcopy(value)
