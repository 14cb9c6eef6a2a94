// Crypto++'s Speck. Reads a key and a block for Speck128 and then for Speck64, and writes the
// first encrypted, and the second both encrypted and decrypted.
#include <cryptopp/modes.h>
#include <cryptopp/speck.h>
#include <cstdio>

using CryptoPP::ECB_Mode, CryptoPP::SPECK128, CryptoPP::SPECK64;

// Through a mode, since version 8.7's ProcessBlock() fails the designers' vector for Speck128.
template <class Mode> static void run(const unsigned char *key, const unsigned char *in, int size)
{
	unsigned char out[16];

	Mode(key, 16).ProcessData(out, in, size);
	fwrite(out, size, 1, stdout);
}

int main()
{
	unsigned char in[56];

	while (fread(in, sizeof(in), 1, stdin)) {
		run<ECB_Mode<SPECK128>::Encryption>(in, in + 32, 16);
		run<ECB_Mode<SPECK64>::Encryption>(in + 16, in + 48, 8);
		run<ECB_Mode<SPECK64>::Decryption>(in + 16, in + 48, 8);
	}
}
