# Columns that are computed from others, a block of rows at a time.
#
# A program is a list of instructions, each of which fills its own register from earlier ones.
# Every operation passes a NaN on, so that a missing or undefined value shows in the result.

cdef enum:  # in the order of `fastreg._data.computed.OPERATIONS`
    LOAD, CONSTANT, ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, ADD_SCALED, LEAST, MOST, LESS, EQUAL
    UNLESS, LOG, LOG1P, EXP, SQRT, ABS

cdef enum:
    REGISTER_ROWS = 64

cdef struct Program:
    Index n_instructions
    const int32_t* instructions  # rows of an operation and two registers, or an input
    const double* constants
    const int32_t* outputs
    Part* inputs


cdef Part computed_part(object source, Index position, Index n_selected, list owner) except *:
    cdef Program* program = <Program*>scratch(owner, sizeof(Program) // 8)
    instructions, constants, outputs = source.program[:3]
    program.n_instructions, program.constants = len(constants), values_of(constants)
    program.instructions = <const int32_t*>cnp.PyArray_DATA(instructions)
    program.outputs = <const int32_t*>cnp.PyArray_DATA(outputs)
    program.inputs = <Part*>scratch(owner, len(source.inputs) * sizeof(Part) // 8)
    cdef Index k
    for k in range(len(source.inputs)):
        program.inputs[k] = part_of_any(source.inputs[k], 0, n_selected, owner)
    cdef Part part
    memset(&part, 0, sizeof(Part))
    part.kind, part.width, part.position, part.program = b"c", len(outputs), position, program
    return part


cdef inline void operate(
    int32_t operation, const double* a, const double* b, double c, double* out
) noexcept nogil:
    """Fill one register. The compiler turns these loops into vector instructions."""
    cdef Index i
    if operation == ADD_SCALED:
        for i from 0 <= i < REGISTER_ROWS by LANES:
            store(out + i, multiply_add(splat(c), load(b + i), load(a + i)))
    elif operation == MULTIPLY:
        for i in range(REGISTER_ROWS):
            out[i] = a[i] * b[i]
    elif operation == ADD:
        for i in range(REGISTER_ROWS):
            out[i] = a[i] + b[i]
    elif operation == SUBTRACT:
        for i in range(REGISTER_ROWS):
            out[i] = a[i] - b[i]
    elif operation == DIVIDE:
        for i in range(REGISTER_ROWS):
            out[i] = a[i] / b[i]
    elif operation == UNLESS:
        for i in range(REGISTER_ROWS):
            out[i] = 0 if b[i] != 0 else a[i]
    elif operation == SQRT:
        for i in range(REGISTER_ROWS):
            out[i] = sqrt(a[i])
    elif operation == ABS:
        for i in range(REGISTER_ROWS):
            out[i] = fabs(a[i])
    elif operation == LEAST:
        for i from 0 <= i < REGISTER_ROWS by LANES:
            store(out + i, smaller(load(a + i), load(b + i)) + zero_or_nan(a + i, b + i))
    elif operation == MOST:
        for i from 0 <= i < REGISTER_ROWS by LANES:
            store(out + i, larger(load(a + i), load(b + i)) + zero_or_nan(a + i, b + i))
    elif operation == LESS:
        for i in range(REGISTER_ROWS):
            out[i] = (1.0 if a[i] < b[i] else 0.0) + (a[i] * 0 + b[i] * 0)
    else:
        for i in range(REGISTER_ROWS):
            out[i] = (1.0 if a[i] == b[i] else 0.0) + (a[i] * 0 + b[i] * 0)


cdef inline vec zero_or_nan(const double* a, const double* b) noexcept nogil:
    return load(a) * splat(0) + load(b) * splat(0)


cdef inline double transcendental(int32_t operation, double a, double b) noexcept nogil:
    if operation == POWER:
        return pow(a, b) + (a * 0 + b * 0)
    return log(a) if operation == LOG else log1p(a) if operation == LOG1P else exp(a)


cdef void compute(
    const Program* program, const Index* rows, Index start, Index count, Index first, Index width,
    const double* shift, double* out, Index pitch,
) noexcept nogil:
    """As `copy_part`, for some outputs of a program."""
    cdef Index i, j, k, done, n, size = program.n_instructions * REGISTER_ROWS
    cdef double* memory = <double*>malloc((size + LINE) * sizeof(double))
    cdef double* registers = <double*>((<size_t>memory + 63) & ~<size_t>63)
    cdef double* target
    cdef const double* a
    cdef const double* b
    cdef const int32_t* step
    cdef (const double*)[LANES] columns
    for i in range(0 if memory else count * width):  # the caller then reports the rows
        out[i // width * pitch + i % width] = NAN
    for done from 0 <= done < (count if memory else 0) by REGISTER_ROWS:
        n = min(<Index>REGISTER_ROWS, count - done)
        for k in range(program.n_instructions):
            step, target = program.instructions + 3 * k, registers + k * REGISTER_ROWS
            a, b = registers + step[1] * REGISTER_ROWS, registers + step[2] * REGISTER_ROWS
            if step[0] == LOAD:
                copy_part(&program.inputs[step[1]], rows, start + done, n, 0, 1, NULL, target, 1)
                clear(target + n, REGISTER_ROWS - n)
            elif step[0] == CONSTANT:
                for i in range(0 if done else REGISTER_ROWS):
                    target[i] = program.constants[k]
            elif step[0] == POWER or LOG <= step[0] <= EXP:
                for i in range(n):
                    target[i] = transcendental(step[0], a[i], b[i])
                clear(target + n, REGISTER_ROWS - n)
            else:
                operate(step[0], a, b, program.constants[k], target)
        for j from 0 <= j < width by LANES:
            for k in range(min(<Index>LANES, width - j)):
                columns[k] = registers + program.outputs[first + j + k] * REGISTER_ROWS
            transpose_columns(
                columns, min(<Index>LANES, width - j), n, shift + j if shift else NULL,
                out + done * pitch + j, pitch,
            )
    free(memory)
