"""A formula's features for any rows: codes, and columns that the kernels compute."""

from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, reduce
from itertools import groupby, product
from typing import Any, NamedTuple, cast

import numpy as np

from fastreg._base.types import Array, Indices
from fastreg._data.chunks import as_part
from fastreg._data.codes import Codes
from fastreg._data.columns import Column
from fastreg._data.computed import Assembler, Program
from fastreg._data.design import Design, Unseen
from fastreg._data.frames import Frame
from fastreg._data.levels import combine_codes, level_array
from fastreg._data.sparse import Compressed
from fastreg._data.values import DATE, NUMBER, TEXT, as_level, is_missing, is_zoned, parse_date
from fastreg._runtime.backend import kernels
from fastreg._terms.column_encoding import AVERAGE, NOWHERE, UNSEEN, ColumnEncoding
from fastreg._terms.conforming import as_number, conform, unseen_levels, value_in
from fastreg._terms.encoder import is_marking
from fastreg._terms.encoding import (
    Encoding,
    References,
)
from fastreg._terms.formula.bases import Basis1D
from fastreg._terms.formula.evaluation import Gaps, Inputs, assemble
from fastreg._terms.formula.rows import RowEncoder
from fastreg._terms.formula.syntax import MISSING_ROWS, Formula, Variable
from fastreg._terms.formula.term import Term

_FEW_CELLS = 8  # an interaction of numbers with so few is quicker as dense columns than as codes


class _Cells(NamedTuple):
    """The input that has each row's place among a term's kept cells."""

    term: int


def column_suffixes(
    variable: Variable, basis: Basis1D | None, is_stream: bool, imputes: bool
) -> list[str]:
    """Return what follows a numeric variable's name in the label of each of its columns.

    A stream cannot yet know the basis or the fill. So it also has a constant, and an indicator of
    the rows in which the variable is missing and so is zero.
    """
    own = [""] if basis is None else [f"[{k + 1}]" for k in range(basis.width)]
    if not is_stream or variable.function == MISSING_ROWS or not (basis or imputes):
        return own
    return ["[constant]", *["[missing]"] * imputes, *own]


@dataclass(frozen=True, eq=False)
class FormulaEncoding(Encoding):
    """An encoding whose `codes` are terms."""

    _: KW_ONLY
    formula: Formula
    columns: tuple[ColumnEncoding, ...]  # the kind and fill of each input; factors have the levels
    zones: dict[str, str]
    bases: dict[str, Basis1D]
    references: References
    is_extended: bool = False  # whether its columns are a stream's; see `column_suffixes`

    @property
    def terms(self) -> tuple[Term, ...]:
        """The formula's terms, the indicators of imputed columns, and the absorbed terms."""
        return cast(tuple[Term, ...], self.codes)

    @property
    def inputs(self) -> tuple[ColumnEncoding, ...]:
        """See `Encoding`."""
        return self.columns

    @cached_property
    def factors(self) -> dict[str, ColumnEncoding]:
        """The levels of each variable that has any, by name."""
        return {name: factor for term in self.terms for name, factor in term.factors.items()}

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """Each variable, by name."""
        return {one.name: one for term in self.terms for one in term.variables}

    @property
    def sources(self) -> list[list[int]]:
        """See `Encoding`."""
        places = {name: j for j, name in enumerate(self.kinds)}
        return [
            sorted({places[name] for one in term.variables for name in one.argument.columns()})
            for term in self.terms
        ]

    @property
    def is_plain(self) -> bool:
        """See `Encoding`."""
        return False

    @property
    def depends_on_rows(self) -> bool:
        """See `Encoding`."""
        pools = any(factor.min_count > 1 for factor in self.factors.values())
        return (
            bool(self.bases)
            or pools
            or any(one.n_missing and one.kind != TEXT for one in self.columns)
        )

    def gives_same_features(self, other: Encoding) -> bool:
        """See `Encoding`."""
        return self is other

    def restricted(self, columns: Collection[str]) -> Encoding:
        """See `Encoding`."""
        inputs = tuple(code for code in self.columns if code.name in columns)
        if not inputs:
            return Encoding((), self.named, self.tolerant)
        kept = {j for j, name in enumerate(self.kinds) if name in columns}
        each = zip(self.codes, self.sources, strict=True)
        terms = tuple(term for term, sources in each if kept.issuperset(sources))
        return replace(self, codes=terms, columns=inputs)

    def has_margins(self, term: Term) -> bool:
        """Whether the formula has a term's margins, which then account for a new cell."""
        known = {frozenset(other.identities.values()) for other in self.terms}
        own = term.identities
        return all(frozenset(own.values()) - {own[name]} in known for name in term.factors)

    def assemble_term(self, emit: Assembler, term: Term) -> list[int]:
        """Add the instructions for a term's numeric columns, or a one; return their registers."""
        if not term.suffixes:
            return [emit.number(1)]
        each = []
        for name, suffixes in term.suffixes.items():
            variable, basis = self.variables[name], self.bases.get(name)
            gaps = (emit.load(Gaps(column)) for column in variable.argument.columns())
            if variable.function == MISSING_ROWS:
                each.append(list(gaps))
                continue
            x = assemble(emit, variable.argument, self.kinds)
            registers = [x] if basis is None else basis.assemble(emit, x)
            if "[missing]" in suffixes:
                missing = reduce(lambda a, b: emit("max", a, b), gaps)
                registers = [missing, *(emit("unless", one, missing) for one in registers)]
            each.append([emit.number(1), *registers] if "[constant]" in suffixes else registers)
        return [reduce(lambda a, b: emit("*", a, b), some) for some in product(*reversed(each))]

    @cached_property
    def _programs(self) -> tuple[list[tuple[int, Program | str]], dict[int, list[Program]]]:
        """Each run of dense features, or a column as it lies; and coded terms' numeric columns."""

        def form(k: int) -> str:
            term = self.terms[k]
            if not term.suffixes or term.n_cells > _FEW_CELLS:
                return "coded"
            is_stored = term.is_value and [one.column is None for one in term.variables] == [False]
            return f"stored {k}" if is_stored else "dense"

        parts = list[tuple[int, Program | str]]()
        coded = {}
        starts = [own.start for own in self.slices.values()]
        for kind, run in groupby(range(len(self.terms)), form):
            emit, outputs, members = Assembler(), [], list(run)
            for k in members:
                term = self.terms[k]
                if kind == "coded" and term.suffixes:
                    own = Assembler()
                    coded[k] = [
                        own.program([register]) for register in self.assemble_term(own, term)
                    ]
                elif kind == "dense" and term.factors:
                    cells = [
                        emit("==", emit.load(_Cells(k)), emit.number(c))
                        for c in range(term.n_cells)
                    ]
                    outputs += [
                        emit("*", x, cell) for x in self.assemble_term(emit, term) for cell in cells
                    ]
                elif kind == "dense":
                    outputs += self.assemble_term(emit, term)
            if kind.startswith("stored"):
                parts.append(
                    (starts[members[0]], self.terms[members[0]].variables[0].argument.arguments[0])
                )
            elif outputs:
                parts.append((starts[members[0]], emit.program(outputs)))
        return parts, coded

    def check_types(self) -> None:
        """Refuse a formula that computes with text."""
        emit = Assembler()
        for name, variable in self.variables.items():
            if variable.argument.column is None or name not in self.factors:
                assemble(emit, variable.argument, self.kinds)

    def _read(self, frame: Frame) -> Inputs:
        columns = [
            conform(column, code) for column, code in zip(frame.columns, self.columns, strict=True)
        ]
        fills = {one.name: one.fill for one in self.columns if one.fill is not None}
        return Inputs(Frame(columns, frame.n_rows), fills)

    def encode(self, frame: Frame, n_jobs: int | None, tolerant: bool) -> Design:
        """See `Encoding`."""
        inputs, (runs, numbers), levels = self._read(frame), self._programs, {}
        unfilled = Inputs(Frame(list(inputs.columns.values()), frame.n_rows))
        for name, factor in self.factors.items():
            variable = self.variables[name]
            column = unfilled.factor(variable, self.zones.get(variable.argument.column or ""))
            column = conform(column._replace(name=factor.name), factor)
            levels[name] = column.values, self.lookup(column, factor, tolerant, n_jobs)
        codes, unseen, averaged = [], [], []
        for k, (term, own) in enumerate(zip(self.terms, self.slices.values(), strict=True)):
            if not term.factors:
                continue
            values, lookup = _find_cells(term, [levels[name] for name in term.factors], tolerant)
            if lookup.min() == AVERAGE:
                rows = kernels.look_up(values, lookup) == AVERAGE
                if len(term.variables) == 1 or is_marking():
                    unseen.append(Unseen(rows, own, term.shares()))
                else:
                    averaged.append((term, own, np.flatnonzero(rows)))
            if term.suffixes and k not in numbers:
                inputs.known[_Cells(k)] = kernels.look_up(values, lookup).astype(np.int8)
                continue
            for j, program in enumerate(numbers.get(k, [None])):
                first = own.start + j * term.n_cells
                positions = np.where(lookup < 0, NOWHERE, lookup + first).astype(np.int32)
                times = None if program is None else inputs.bind(program)
                codes.append(
                    Codes(
                        values,
                        positions,
                        slice(first, first + term.n_cells),
                        term.is_absorbed,
                        times,
                    )
                )
        parts = tuple(
            (at, as_part(inputs[one]) if isinstance(one, str) else inputs.bind(one))
            for at, one in runs
        )
        design = Design(frame.n_rows, self.n_features, parts, names=self.label, n_jobs=n_jobs)
        design.unseen, design.codes = tuple(unseen), tuple(codes)
        return self._with_averages(design, inputs, levels, averaged) if averaged else design

    def _with_averages(
        self,
        design: Design,
        inputs: Inputs,
        levels: dict[str, tuple[Array, Array]],
        averaged: list[tuple[Term, slice, Indices]],
    ) -> Design:
        """Return the features as sparse rows, with the interactions' unseen levels spread."""
        from scipy.sparse import csr_array

        design.check_finite()
        stored = design.consolidated()
        matrix = (
            csr_array(stored.parts[0][1])
            if stored.sparse is None
            else stored.sparse.matrix().tocsr()
        )
        for term, own, rows in averaged:
            entries = [kernels.look_up(*levels[name])[rows] for name in term.factors]
            cells, emit = term.spread(entries, self.has_margins(term)).tocoo(), Assembler()
            outputs = self.assemble_term(emit, term)
            for j, values in enumerate(np.asarray(inputs.bind(emit.program(outputs))[rows]).T):
                places = rows[cells.row], own.start + j * term.n_cells + cells.col
                matrix += csr_array((cells.data * values[cells.row], places), shape=matrix.shape)
        matrix.sort_indices()
        return replace(Design.of(Compressed.of(matrix), design.n_jobs), names=self.label)

    @cached_property
    def _row_encoder(self) -> RowEncoder:
        return RowEncoder(self)

    def encode_row(
        self, row: Mapping[str, Any], unseen: list[Unseen] | None = None
    ) -> list[tuple[int, float]]:
        """See `Encoding`. A row with a gap, an unseen level or a bad value is read as a frame."""
        values = {}
        for code in self.columns:
            value = value_in(row, code.name)
            values[code.name] = parse_date(value) if code.kind == DATE else value
        is_complete = not any(map(is_missing, values.values()))
        if is_complete and (entries := self._row_encoder.encode(values)) is not None:
            return entries
        design = self.apply(
            Frame([_as_column(values[one.name], one) for one in self.columns], 1), 1
        )
        design.check_finite()
        features = design.table().read(0, 1)[0]
        return [(j, features[j]) for j in np.flatnonzero(features).tolist()]


def _as_column(value: Any, code: ColumnEncoding) -> Column:
    if is_missing(value):
        return Column(code.name, NUMBER, np.full(1, np.nan))
    if code.kind == TEXT:
        return Column(code.name, TEXT, np.zeros(1, np.int8), level_array([as_level(value)]))
    return Column(code.name, code.kind, np.array([as_number(value, code)]), zoned=is_zoned(value))


def _find_cells(
    term: Term, levels: list[tuple[Array, Array]], tolerant: bool
) -> tuple[Array, Array]:
    """Return a code for each row, and by code from -1 on its place among a term's kept cells."""
    if len(levels) == 1:
        values, entries = levels[0]
        return values, np.where(entries < 0, entries, term.find(entries.clip(0))).astype(np.int32)
    # One more entry of each factor stands for its unseen levels.
    sizes = [size + 1 for size in term.sizes]
    each = (
        kernels.look_up(values, np.where(lookup < 0, size - 1, lookup).astype(np.int32)).astype(
            np.min_scalar_type(size)
        )
        for (values, lookup), size in zip(levels, sizes, strict=True)
    )
    combined, codes = combine_codes(list(each), sizes)
    split = np.unravel_index(combined, sizes, order="F")
    cells: Any = np.ravel_multi_index(split, term.sizes, mode="clip", order="F")
    places = np.where((np.transpose(split) == term.sizes).any(axis=1), AVERAGE, term.find(cells))
    if (places == UNSEEN).any() and not tolerant:
        new = list(zip(*term.levels_of(cells[places == UNSEEN][:5]), strict=True))
        raise unseen_levels(term.name, int(np.count_nonzero(places[codes] == UNSEEN)), new)
    return codes, np.append(NOWHERE, np.where(places == UNSEEN, AVERAGE, places)).astype(np.int32)
