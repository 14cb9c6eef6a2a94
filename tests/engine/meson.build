executable(
  'engine-test',
  ['chaos.c', 'check.c', 'cover.c', 'driver.c', 'exchanges.c', 'fairness.c', 'hostile.c', 'identities.c', 'keys.c', 'load.c', 'pairs.c', 'paths.c', 'rounds.c', 'streams.c', 'tunnels.c', 'visits.c'],
  dependencies: hypace_sim,
  build_by_default: false,
)
