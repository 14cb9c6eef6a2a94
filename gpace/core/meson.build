gpace_core_sources = files('flow.c', 'pump.c')
gpace_core_include = include_directories('.')
# What the daemon and the module need beyond that, and the simulator does not.
gpace_tenant_sources = files('backend.c', 'journal.c', 'tenant.c')
