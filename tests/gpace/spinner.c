// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* spinner PERCENT REST_US: a second thread works in bouts of 1 ms, under the watchdog. */
#include "../../hypace/linux/realtime.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static atomic_bool held;

static void *spin(void *argument)
{
	char **argv = argument;

	if (realtime_enter(7, atoi(argv[1]), &held))
		abort();
	for (int bout = 0; bout < 450; bout++) {
		for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 1000;)
			;
		if (atoi(argv[2]))
			usleep(atoi(argv[2]));
	}
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	pthread_create(&thread, NULL, spin, argv);
	pthread_join(thread, NULL);
	puts(held ? "held" : "dropped");
	return 0;
}
