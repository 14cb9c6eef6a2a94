hypace_shaper_sources = files(
  'shaper/congestion.c',
  'shaper/cover.c',
  'shaper/exchange.c',
  'shaper/handshake.c',
  'shaper/keys.c',
  'shaper/part.c',
  'shaper/receive.c',
  'shaper/recovery.c',
  'shaper/schedule.c',
  'shaper/shaper.c',
  'shaper/slots.c',
  'shaper/timer.c',
  'shaper/tunnel.c',
  'shaper/wire.c',
)
hypace_core_sources = hypace_shaper_sources + files(
  'budget.c',
  'engine.c',
  'filler/credit.c',
  'filler/deliver.c',
  'filler/door.c',
  'filler/fill.c',
  'filler/filler.c',
  'filler/region.c',
  'filler/stream.c',
)
hypace_core_include = include_directories('.')

hypace_core = static_library(
  'hypace',
  hypace_core_sources,
  include_directories: abi_include,
  c_args: ['-ffreestanding', '-Wdeclaration-after-statement'],
)
