gpaced_sources = files('closer.c', 'control.c', 'indicators.c', 'link.c', 'log.c', 'loop.c', 'mailbox.c', 'main.c', 'sockets.c')
gpaced_sources += files('../../hypace/linux/realtime.c')
