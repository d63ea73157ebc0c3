"""Objects whose parameters are declared as fields, and behave as scikit-learn expects."""

import copy
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self, dataclass_transform


@dataclass_transform(eq_default=False)
def parameters[Class: type](cls: Class) -> Class:
    """Give a class the `__init__` of a dataclass, but leave no sign that it is one.

    Dask and others hash, copy and rebuild a dataclass from its fields alone, which would make all
    models of equal parameters the same, and lose their fits.
    """
    bases: list[Any] = [base for base in cls.__mro__ if "_fields" in vars(base)]
    for base in bases:
        base.__dataclass_fields__ = base._fields
    made: Any = dataclass(eq=False, repr=False)(cls)
    made._fields = {field.name: field for field in fields(made)}
    for base in made, *bases:
        del base.__dataclass_fields__
    return cls


class Parameters:
    """Getting, setting, printing and cloning parameters."""

    _fields: ClassVar[dict[str, Any]]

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
        params = {name: getattr(self, name) for name in self._fields}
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
            for field in self._fields.values()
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
