libpacer_sources = files('discover.c', 'indicate.c')
libpacer_header = files('pacer.h')
libpacer_include = include_directories('.')
