handshake_include = include_directories('.')
handshake = static_library(
  'handshake',
  ['desk.c', 'greeting.c', 'noise.c', 'primitives.c'],
  include_directories: abi_include,
  dependencies: libcrypto,
  pic: true,
)
handshake_dep = declare_dependency(
  link_with: handshake,
  include_directories: [abi_include, handshake_include],
  dependencies: libcrypto,
)
