hypace_linux_include = include_directories('.')
openssl_cipher_sources = files('cipher.c')

# What hypaced and the meter share.
hypace_host_sources = openssl_cipher_sources + files(
  'batch.c',
  'cipher_mb.c',
  'clock.c',
  'cpu.c',
  'endpoint.c',
  'realtime.c',
  'shield.c',
  'tenant.c',
  'udp.c',
  'util.c',
)
hypaced_sources = files('core.c', 'link.c', 'main.c', 'options.c')
hypace_meter_sources = files('meter/end.c', 'meter/main.c')

ipsec_mb = meson.get_compiler('c').find_library(
  'IPSec_MB',
  has_headers: ['intel-ipsec-mb.h'],
  required: get_option('ipsec_mb'),
)
hypace_linux_args = ['-D_GNU_SOURCE', '-DPACER_VERSION="@0@"'.format(meson.project_version())]
if ipsec_mb.found()
  hypace_linux_args += '-DHAVE_IPSEC_MB'
endif
