# make check     compares the model's outputs with the stored ones, times it, and writes result.json
# make example   builds example.c
#
# CC names the compiler, THREADS the number of threads, and RUN a program to run the check under, such as an emulator.

CFLAGS ?= -O2 -Wall
THREADS ?= 0

check: compare
	$(RUN) ./compare $(THREADS)

compare example: %: %.c tvmflow.o tvmflow.h
	$(CC) $(CFLAGS) $< tvmflow.o -o $@ $(LDFLAGS) -ldl -lm -pthread

tvmflow.o: tvmflow.c tvmflow.h $(wildcard src/*.h)
	$(CC) $(CFLAGS) -Isrc -pthread -c tvmflow.c -o $@

clean:
	rm -f compare example tvmflow.o

.PHONY: check clean
