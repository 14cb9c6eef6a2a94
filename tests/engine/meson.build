executable(
  'engine-test',
  ['chaos.c', 'check.c', 'cover.c', 'exchanges.c', 'hostile.c', 'keys.c', 'pairs.c', 'streams.c', 'tunnels.c'],
  dependencies: hypace_sim,
  build_by_default: false,
)
