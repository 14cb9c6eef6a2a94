/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* All that the client builds of Mbed TLS. It uses the CPU's AES instructions where it finds them.
 */
#define MBEDTLS_HAVE_ASM
#define MBEDTLS_AES_C
#define MBEDTLS_AES_ROM_TABLES
#define MBEDTLS_AESCE_C
#define MBEDTLS_AESNI_C
#define MBEDTLS_GCM_C
#define MBEDTLS_MD_C
#define MBEDTLS_SHA256_C
