hypace_sim_include = include_directories('.')
hypace_sim = declare_dependency(
  include_directories: [abi_include, hypace_core_include, hypace_sim_include, gpace_core_include],
  link_with: [
    static_library(
      'hypace-sim',
      ['apps.c', 'greeter.c', 'host.c', 'network.c', 'sim.c', gpace_core_sources, openssl_cipher_sources],
      c_args: '-D_GNU_SOURCE',
      include_directories: [abi_include, hypace_core_include, hypace_linux_include, gpace_core_include, handshake_include],
      link_whole: handshake,
      dependencies: libcrypto,
    ),
    hypace_core,
  ],
  dependencies: libcrypto,
)
