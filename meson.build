project(
  'fastreg',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>=1.3',
  default_options: ['buildtype=release'],
)

py = import('python').find_installation(pure: false)

install_subdir(
  'src/fastreg',
  install_dir: py.get_install_dir(),
  exclude_directories: ['_kernels'],
)

if add_languages('c', required: false, native: false) and add_languages('cython', native: false)
  subdir('src/fastreg/_kernels')
else
  warning('No C compiler: fastreg will run on its NumPy reference.')
endif
