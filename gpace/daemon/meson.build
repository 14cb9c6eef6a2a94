gpaced_sources = files('control.c', 'indicators.c', 'link.c', 'log.c', 'loop.c', 'main.c', 'sockets.c')
