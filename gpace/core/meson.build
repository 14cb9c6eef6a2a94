gpace_core_sources = files('flow.c', 'pump.c')
gpace_core_include = include_directories('.')
