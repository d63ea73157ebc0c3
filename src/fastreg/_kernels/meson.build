cc = meson.get_compiler('c')

numpy_include = run_command(
  py, '-c', 'import numpy; print(numpy.get_include())', check: true,
).stdout().strip()

# Double-double arithmetic needs each rounding as written, and the input checks need NaN, whatever
# CFLAGS says. Linked with fast math, a module would also flush the whole process's subnormals.
strict = cc.get_supported_arguments(
  '-fno-fast-math', '-fno-unsafe-math-optimizations', '-fno-finite-math-only',
)
c_args = strict + cc.get_supported_arguments('-ffp-contract=off', '-fno-math-errno')
link_args = strict + cc.get_supported_link_arguments('-O2')  # only a later level cancels -Ofast
c_args += ['-I' + numpy_include, '-DNPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION']

builds = {'baseline': []}
if cc.get_argument_syntax() == 'gcc'
  # A tile's shape must be a constant where it is used.
  c_args += '-DCYTHON_INLINE=inline __attribute__((always_inline))'
  if host_machine.cpu_family() == 'x86_64'
    avx2 = ['-mavx2', '-mfma']
    builds += {'avx2': avx2, 'avx512': avx2 + ['-mavx512f', '-mavx512dq', '-mavx512vl']}
  endif
endif

checked = get_option('b_sanitize') not in ['none', [], ['none']]

py.install_sources('__init__.py', 'cpu.pyi', 'kernels.pyi', subdir: 'fastreg/_kernels')
py.extension_module(
  'cpu', 'cpu.pyx', c_args: strict, link_args: link_args, install: true, subdir: 'fastreg/_kernels',
)
foreach name, flags : builds
  py.extension_module(
    name,
    'kernels.pyx',
    c_args: c_args + flags,
    link_args: link_args,
    cython_args: [
      '--module-name', 'fastreg._kernels.' + name,
      '--directive', 'boundscheck=' + checked.to_string('True', 'False'),
    ],
    dependencies: cc.find_library('m', required: false),
    install: true,
    subdir: 'fastreg/_kernels',
  )
endforeach
