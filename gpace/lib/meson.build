libpacer_discovery = files('discover.c')
libpacer_sources = libpacer_discovery + files('indicate.c')
libpacer_header = files('pacer.h')
libpacer_include = include_directories('.')
