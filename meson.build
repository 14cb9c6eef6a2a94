project(
  'pacer',
  'c',
  version: '0.2.0',
  license: 'MIT OR GPL-2.0-only',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'warning_level=2'],
)

add_project_arguments(
  '-Wshadow',
  '-Wvla',
  '-Wmissing-prototypes',
  '-Wno-unused-parameter',
  language: 'c',
)

python = import('python').find_installation(pure: false)
package_dir = python.get_install_dir() / 'pacer'
native_dir = package_dir / '_native'
abi_include = include_directories('include')
libcrypto = dependency('libcrypto', version: '>=3.0')

# Programs and libraries are declared in this file, from the source lists of each folder, so
# that the build folder has the flat layout of pacer/_native.

shared_module(
  'profpace',
  'profpace/partition.c',
  install: true,
  install_dir: native_dir,
)

executable(
  'path-forwarder',
  'python/pacer/lab/path.c',
  c_args: '-D_GNU_SOURCE',
  install: true,
  install_dir: native_dir,
)

executable(
  'bridge',
  ['bridge/frames.c', 'bridge/main.c', 'bridge/pair.c'],
  c_args: '-D_GNU_SOURCE',
  include_directories: abi_include,
  install: true,
  install_dir: native_dir,
)

subdir('handshake')
shared_module(
  'handshake',
  link_whole: handshake,
  dependencies: libcrypto,
  install: true,
  install_dir: native_dir,
)

# The key centre's process store, and the PKCS#11 module that web servers load.
p11_kit = dependency('p11-kit-1', required: false)
if p11_kit.found()
  pkcs11_header = p11_kit.partial_dependency(compile_args: true)
  subdir('keycentre/native')
  executable(
    'pacer-keystore',
    keystore_sources,
    c_args: '-D_GNU_SOURCE',
    dependencies: [pkcs11_header, libcrypto, dependency('dl'), dependency('threads')],
    install: true,
    install_dir: native_dir,
  )
  shared_module(
    'pacer-pkcs11',
    pkcs11_sources,
    c_args: '-D_GNU_SOURCE',
    dependencies: [pkcs11_header, libcrypto, dependency('threads')],
    gnu_symbol_visibility: 'hidden',
    # Its objects and connections must outlive a server's reload.
    link_args: ['-Wl,-z,nodelete', '-Wl,-Bsymbolic'],
    install: true,
    install_dir: native_dir,
  )
endif

subdir('hypace/core')
subdir('gpace/core')
subdir('gpace/daemon')
subdir('gpace/lib')
executable(
  'gpaced',
  [gpaced_sources, gpace_core_sources, gpace_tenant_sources, libpacer_discovery],
  c_args: '-D_GNU_SOURCE',
  include_directories: [abi_include, gpace_core_include, libpacer_include],
  dependencies: dependency('threads'),
  install: true,
  install_dir: native_dir,
)
libpacer = static_library('pacer', libpacer_sources, include_directories: abi_include, pic: true)
libpacer_dep = declare_dependency(link_with: libpacer, include_directories: libpacer_include)
# A wheel can't hold the links that a versioned library has, so `make install-libpacer` makes them.
shared_module(
  'pacer',
  link_whole: libpacer,
  link_args: '-Wl,-soname,libpacer.so.1',
  install: true,
  install_dir: native_dir,
)

subdir('hypace/linux')
hypace_host = static_library(
  'hypace-host',
  hypace_host_sources,
  c_args: hypace_linux_args,
  include_directories: [abi_include, hypace_core_include],
  dependencies: [libcrypto, ipsec_mb],
  link_with: hypace_core,
)
foreach name, sources : {
  'hypaced': hypaced_sources,
  'hypace-meter': [hypace_meter_sources, gpace_core_sources],
}
  executable(
    name,
    sources,
    c_args: hypace_linux_args,
    include_directories: [abi_include, hypace_core_include, hypace_linux_include, gpace_core_include],
    dependencies: dependency('threads'),
    link_with: hypace_host,
    install: true,
    install_dir: native_dir,
  )
endforeach

subdir('hypace/sim')
shared_module(
  'replay',
  'hypace/sim/replay.c',
  dependencies: hypace_sim,
  install: true,
  install_dir: native_dir,
)
if get_option('tests')
  subdir('tests/engine')
endif

# Builds of hypaced with a planted fault, which the attacks must find. They are never installed.
if get_option('tests')
  foreach fault, symbol : {'unmasked': 'hp_await_boundary', 'early_release': 'hp_filler_take'}
    executable(
      'hypaced-' + fault,
      hypaced_sources,
      'tests/attacks' / fault + '.c',
      c_args: hypace_linux_args,
      include_directories: [abi_include, hypace_core_include, hypace_linux_include],
      dependencies: dependency('threads'),
      link_args: '-Wl,--wrap=' + symbol,
      link_with: hypace_host,
    )
  endforeach
endif

# The border's BPF programs. Without clang and libbpf's headers, the rest is still built.
clang = find_program('clang', required: false)
if clang.found() and dependency('libbpf', version: '>=1.0', required: false).found()
  triplet = run_command(meson.get_compiler('c').cmd_array(), '-dumpmachine', check: true)
  objects = {'border': 'border/bpf/border.c'}
  if get_option('tests')
    objects += {
      'border-rally': 'scripts/bench/rally.c',
      'border-ciphers': 'tests/border/ciphers.c',
      'border-constant': 'tests/border/constant_padding.c',
    }
  endif
  foreach name, source : objects
    custom_target(
      input: source,
      output: name + '.bpf.o',
      depfile: name + '.bpf.d',
      command: [
        clang,
        ['-target', 'bpf', '-mcpu=v3', '-O2', '-g', '-fno-strict-aliasing', '-Wall', '-Wshadow'],
        get_option('werror') ? '-Werror' : [],
        ['-idirafter', '/usr/include' / triplet.stdout().strip()],
        ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
      ],
      build_by_default: true,
      install: name == 'border',
      install_dir: native_dir,
      install_tag: 'runtime',
    )
  endforeach
endif

# A top-level folder with an __init__.py is a part, and installs as pacer.FOLDER.
parts = run_command('sh', '-c', 'dirname */__init__.py', check: true).stdout().split()
foreach folder : ['python/pacer', 'schedules'] + parts
  # What building and running leave in a checkout.
  litter = run_command(
    ['find', folder, '(', '-name', '__pycache__', '-o', '-type', 'l', ')', '-printf', '%P '],
    check: true,
  ).stdout().split()
  install_subdir(
    folder,
    install_dir: folder == 'python/pacer' ? package_dir : package_dir / folder,
    strip_directory: true,
    install_tag: 'python-runtime',
    exclude_directories: litter,
    exclude_files: litter,
  )
endforeach
# Python reads the counters' names and help from their header.
install_data('include/pacer/counters.h', install_dir: package_dir / 'include', install_tag: 'python-runtime')
