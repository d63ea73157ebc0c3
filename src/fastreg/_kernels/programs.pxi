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
    Index* slots  # where each register lies in the working memory
    Index n_slots
    Index* n_readers  # of each register; an output counts as one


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
    program.slots = index_scratch(owner, 3 * program.n_instructions)
    program.n_readers = index_scratch(owner, program.n_instructions)
    assign_slots(program, len(outputs))
    cdef Part part
    memset(&part, 0, sizeof(Part))
    part.kind, part.width, part.position, part.program = b"c", len(outputs), position, program
    return part


cdef void assign_slots(Program* program, Index n_outputs) noexcept nogil:
    """Reuse a register's memory after its last reader, so that a long program stays in L1."""
    cdef Index k, j, operand, n_free = 0, n = program.n_instructions
    cdef Index* last_reader = program.slots + n
    cdef Index* free_slots = program.slots + 2 * n
    cdef const int32_t* steps = program.instructions
    for k in range(n):
        last_reader[k] = n
        for j in range(1, 3 if steps[3 * k] > CONSTANT else 1):
            last_reader[steps[3 * k + j]] = k
            program.n_readers[steps[3 * k + j]] += 1
    for k in range(n_outputs):
        last_reader[program.outputs[k]] = n
        program.n_readers[program.outputs[k]] += 1
    program.n_slots = 0
    for k in range(n):
        if n_free and steps[3 * k] != CONSTANT:  # a constant is written once, and kept
            n_free -= 1
            program.slots[k] = free_slots[n_free]
        else:
            program.slots[k] = program.n_slots * REGISTER_ROWS
            program.n_slots += 1
        for j in range(1, 3 if steps[3 * k] > CONSTANT else 1):
            operand = steps[3 * k + j]
            if last_reader[operand] == k and steps[3 * operand] != CONSTANT:
                free_slots[n_free], last_reader[operand] = program.slots[operand], n
                n_free += 1


cdef inline void operate(
    int32_t operation, const double* a, const double* b, double* out
) noexcept nogil:
    """Fill one register. The compiler turns these loops into vector instructions."""
    cdef Index i
    if operation == MULTIPLY:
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


cdef inline Index add_scaled_run(const Program* program, Index k, double* registers) noexcept nogil:
    """Do ADD_SCALED from instruction k on, without storing partial sums. Return the last done."""
    cdef vec[REGISTER_ROWS] sums  # of which one for each LANES rows is used
    cdef const int32_t* step = program.instructions + 3 * k
    cdef const double* x = registers + program.slots[step[1]]
    cdef Index i
    for i in range(REGISTER_ROWS // LANES):
        sums[i] = load(x + i * LANES)
    while True:
        x = registers + program.slots[step[2]]
        for i in range(REGISTER_ROWS // LANES):
            sums[i] = multiply_add(splat(program.constants[k]), load(x + i * LANES), sums[i])
        step += 3
        if k + 1 == program.n_instructions or program.n_readers[k] > 1:
            break
        if step[0] != ADD_SCALED or step[1] != k:
            break
        k += 1
    for i in range(REGISTER_ROWS // LANES):
        store(registers + program.slots[k] + i * LANES, sums[i])
    return k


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
    cdef Index i, j, k, done, n, size = program.n_slots * REGISTER_ROWS
    cdef double* memory = <double*>malloc((size + LINE) * sizeof(double))
    cdef double* registers = <double*>((<size_t>memory + 63) & ~<size_t>63)
    cdef double* target
    cdef const double* a = NULL
    cdef const double* b = NULL
    cdef const int32_t* step
    cdef (const double*)[LANES] columns
    for i in range(0 if memory else count * width):  # the caller then reports the rows
        out[i // width * pitch + i % width] = NAN
    for done from 0 <= done < (count if memory else 0) by REGISTER_ROWS:
        n = min(<Index>REGISTER_ROWS, count - done)
        k = 0
        while k < program.n_instructions:
            step, target = program.instructions + 3 * k, registers + program.slots[k]
            if step[0] > CONSTANT:
                a, b = registers + program.slots[step[1]], registers + program.slots[step[2]]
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
            elif step[0] == ADD_SCALED:
                k = add_scaled_run(program, k, registers)
            else:
                operate(step[0], a, b, target)
            k += 1
        for j from 0 <= j < width by LANES:
            for k in range(min(<Index>LANES, width - j)):
                columns[k] = registers + program.slots[program.outputs[first + j + k]]
            transpose_columns(
                columns, min(<Index>LANES, width - j), n, shift + j if shift else NULL,
                out + done * pitch + j, pitch,
            )
    free(memory)
