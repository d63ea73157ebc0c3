"""Columns that the kernels compute from others as they read them, and so are never stored."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Array, Floats
from fastreg._data.arrays import unusable_values
from fastreg._runtime.backend import kernels

# Of registers a and b and a constant c. "add_scaled" is a + c * b; "unless" is 0 if b, else a.
OPERATIONS = (
    *("load", "constant", "+", "-", "*", "/", "^", "add_scaled", "min", "max", "<", "=="),
    *("unless", "log", "log1p", "exp", "sqrt", "abs"),
)


class Program(NamedTuple):
    """Instructions that each fill one register."""

    instructions: Array  # int32 rows of an operation and two earlier registers, or an input
    constants: Floats
    outputs: Array  # int32 registers
    inputs: tuple[Any, ...]  # what identifies each input; a column of numbers goes by its name
    sources: dict[int, tuple[str, list[str]]]  # some registers' formula, and its columns


class Assembler:
    """Collects instructions, none of them twice."""

    def __init__(self) -> None:
        self._registers: dict[tuple[int, int, int, float], int] = {}
        self._inputs: dict[Hashable, int] = {}
        self.sources: dict[int, tuple[str, list[str]]] = {}

    def __call__(self, operation: str, a: int = 0, b: int = 0, c: float = 0.0) -> int:
        """Return the register of an operation's result."""
        return self._registers.setdefault(
            (OPERATIONS.index(operation), a, b, c), len(self._registers)
        )

    def load(self, key: Hashable) -> int:
        """Return the register of an input."""
        return self("load", self._inputs.setdefault(key, len(self._inputs)))

    def number(self, value: float) -> int:
        """Return the register of a constant."""
        return self("constant", c=float(value))

    def program(self, outputs: Sequence[int]) -> Program:
        """Return the instructions that some registers need."""
        steps, needed = list(self._registers), set(outputs)
        for k in reversed(range(len(steps))):
            if k in needed and steps[k][0] > 1:
                needed.update(steps[k][1:3])  # an unused operand is register 0
        places = {k: place for place, k in enumerate(sorted(needed))}
        kept = [steps[k] for k in places]
        instructions = [
            (op, places[a], places[b]) if op > 1 else (op, a, b) for op, a, b, _ in kept
        ]
        return Program(
            np.array(instructions, dtype=np.int32),
            np.array([step[3] for step in kept]),
            np.array([places[k] for k in outputs], dtype=np.int32),
            tuple(self._inputs),
            {places[k]: source for k, source in self.sources.items() if k in places},
        )


@dataclass(frozen=True, eq=False)
class Computed:
    """A matrix of a program's outputs, which the kernels take as they take an array."""

    program: Program
    inputs: tuple[Any, ...]  # vectors or `Chunks`
    n_rows: int
    dtype = np.dtype(np.float64)

    def __len__(self) -> int:
        return self.n_rows

    @property
    def shape(self) -> tuple[int, int]:
        """As an array's."""
        return self.n_rows, len(self.program.outputs)

    @property
    def nbytes(self) -> int:
        """The size of the inputs."""
        return sum(values.nbytes for values in self.inputs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return kernels.Table(*self.shape, ((0, self),)).read(0, self.n_rows)

    def __getitem__(self, index: Any) -> Computed:
        """Return some rows or, for ``[:, columns]``, some columns."""
        if isinstance(index, tuple):
            outputs = self.program.outputs[index[1]].copy()
            return replace(self, program=self.program._replace(outputs=outputs))
        n_rows = len(range(self.n_rows)[index] if isinstance(index, slice) else index)
        return Computed(self.program, tuple(values[index] for values in self.inputs), n_rows)

    def error_at(self, row: int) -> ValueError:
        """Return the error for a row in which some output is not finite."""
        program, one = self.program, self[row : row + 1]
        given = dict(zip(program.inputs, (np.asarray(x).item() for x in one.inputs), strict=True))
        every = program._replace(outputs=np.arange(len(program.constants), dtype=np.int32))
        values = np.asarray(replace(one, program=every))[0]
        for register, (text, names) in sorted(program.sources.items()):
            if not np.isfinite(values[register]):
                for key, column in zip(program.inputs, self.inputs, strict=True):
                    name = getattr(key, "column", key)  # an input may be derived from a column
                    if name in names and not np.isfinite(given[key]):
                        return unusable_values(
                            f"column {name!r} of X", np.asarray(column).ravel(), row
                        )
                shown = " and ".join(
                    f"{name!r} is {given[name]:g}" for name in names if name in given
                )
                where = f", where the column {shown}" if shown else ""
                return ValueError(
                    f"{text} is {'undefined' if np.isnan(values[register]) else 'infinite'} at row "
                    f"{row}{where}. Drop such rows, or change the formula."
                )
        return ValueError(f"A term of the formula is missing or overflows at row {row}.")
