keystore_sources = files('openssl.c', 'store.c', 'token.c')
pkcs11_sources = files('call.c', 'module.c', 'objects.c')
