/* Intel's tile instructions in plain C, written from their description in Intel's manual. */
#include <stdint.h>
#include <string.h>

static _Thread_local union { uint8_t u8[64]; int8_t s8[64]; uint16_t half[32]; int32_t whole[16]; float real[16]; } tile[8][16];
int emulated_products;

int emulated_tileloadd64(uint8_t t, const char* from, int64_t stride) {
  for (int row = 0; row < 16; row++) memcpy(&tile[t][row], from + row * stride, 64);
  return 0;
}

int emulated_tilestored64(uint8_t t, char* to, int64_t stride) {
  for (int row = 0; row < 16; row++) memcpy(to + row * stride, &tile[t][row], 64);
  return 0;
}

int emulated_tdpbusd(uint8_t c, uint8_t a, uint8_t b) {
  for (int m = 0; m < 16; m++)
    for (int n = 0; n < 16; n++)
      for (int k = 0; k < 64; k++) tile[c][m].whole[n] += tile[a][m].u8[k] * tile[b][k / 4].s8[4 * n + k % 4];
  return emulated_products = 1;
}

static float widened(uint16_t half) {
  union { uint32_t bits; float real; } both = {(uint32_t)half << 16};
  return both.real;
}

int emulated_tdpbf16ps(uint8_t c, uint8_t a, uint8_t b) {
  for (int m = 0; m < 16; m++)
    for (int n = 0; n < 16; n++)
      for (int k = 0; k < 32; k++)
        tile[c][m].real[n] += widened(tile[a][m].half[k]) * widened(tile[b][k / 2].half[2 * n + k % 2]);
  return emulated_products = 1;
}
