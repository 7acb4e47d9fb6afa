/* The constants of power_by_table.h, for N = 2^TABLE_BITS entries.
 *
 * INVERSES[j]: of the numbers c for which m * c - 1 is exact throughout [1 + j/N, 1 + (j + 1)/N), the one
 * that keeps it smallest. LOGS[j] + LOG_RESTS[j] = LOG_OFFSET - log2(INVERSES[j]). POWERS[j] * (1 +
 * POWER_RESTS[j]) = 2^(j/N). LOG_SERIES and POWER_SERIES: least-squares fits, at Chebyshev nodes, of log2(1 +
 * r) / r - LOG2_E and (2^f - 1) / f. */
#pragma once

#if SO_DTYPE == SO_FLOAT64
enum { TABLE_BITS = 4, TABLE_OCTAVES = 1016, LOG_OFFSET = 6144, STEEP_EXPONENT = 64 };
static const real_t INVERSES[] = {0x1.fp-1, 0x1.dp-1,  0x1.cp-1, 0x1.ap-1, 0x1.9p-1,  0x1.8p-1,
                                  0x1.7p-1, 0x1.6p-1,  0x1.5p-1, 0x1.4p-1, 0x1.38p-1, 0x1.28p-1,
                                  0x1.2p-1, 0x1.18p-1, 0x1.1p-1, 0x1p-1};
static const real_t LOGS[] = {
    0x1.8000bb9ca64edp+12, 0x1.800245b5b8556p+12, 0x1.800315130157fp+12, 0x1.8004caffb8dc4p+12,
    0x1.8005b2c3da197p+12, 0x1.8006a3fe5c604p+12, 0x1.80079f7d7f94ep+12, 0x1.8008a62b07f34p+12,
    0x1.8009b9115db84p+12, 0x1.800ad961ed0ccp+12, 0x1.800b6efe153c8p+12, 0x1.800ca6143a496p+12,
    0x1.800d47fcb8c08p+12, 0x1.800dee74ee64bp+12, 0x1.800e99c090537p+12, 0x1.801p+12};
static const real_t LOG_RESTS[] = {
    -0x1.4e55443478fep-42,  0x1.a4b69691d7994p-42,  0x1.e9933354dbf17p-42,  -0x1.1979a5db68722p-42,
    0x1.1d406db502403p-43,  0x1.4bc302ffa76fbp-43,  0x1.5669df6a2b592p-43,  0x1.5f101c141e67p-42,
    -0x1.708b4b2b5056cp-42, -0x1.b8afe492bf6ffp-42, -0x1.ce60916e52e91p-44, 0x1.36c101ee1344p-43,
    0x1.4bc302ffa76fbp-42,  0x1.871a7610e40bdp-45,  -0x1.3167ccc538261p-44, 0};
static const real_t LOG_SERIES[] = {0x1.27a4fc6eaaf38p-55, -0x1.71547652b82fep-1, 0x1.ec709dc39f934p-2,
                                    -0x1.71547652b7fbcp-2, 0x1.2776c518a3809p-2,  -0x1.ec709dd0605e3p-3,
                                    0x1.a616f19b94dc4p-3,  -0x1.71541b0eea0cep-3, 0x1.496c44cca1e16p-3,
                                    -0x1.2874e0af9b253p-3};
static const real_t POWERS[] = {0x1p+0,
                                0x1.0b5586cf9890fp+0,
                                0x1.172b83c7d517bp+0,
                                0x1.2387a6e756238p+0,
                                0x1.306fe0a31b715p+0,
                                0x1.3dea64c123422p+0,
                                0x1.4bfdad5362a27p+0,
                                0x1.5ab07dd485429p+0,
                                0x1.6a09e667f3bcdp+0,
                                0x1.7a11473eb0187p+0,
                                0x1.8ace5422aa0dbp+0,
                                0x1.9c49182a3f09p+0,
                                0x1.ae89f995ad3adp+0,
                                0x1.c199bdd85529cp+0,
                                0x1.d5818dcfba487p+0,
                                0x1.ea4afa2a490dap+0};
static const real_t POWER_RESTS[] = {0,
                                     0x1.79aa65d837b6dp-54,
                                     -0x1.01b15eaa59348p-55,
                                     0x1.68efde3a8a894p-54,
                                     0x1.34d754db0abb6p-55,
                                     0x1.59f48a72a4c6dp-55,
                                     0x1.690cebb7aafbp-56,
                                     0x1.063e1e21c5409p-54,
                                     -0x1.3b3efbf5e2228p-54,
                                     -0x1.b32dcb94da51dp-56,
                                     0x1.db72fc1f0eab4p-55,
                                     0x1.1affc2b91ce27p-56,
                                     0x1.c1a7792cb3387p-55,
                                     0x1.36eae30af0cb3p-56,
                                     0x1.4a385a63d07a7p-56,
                                     -0x1.ff7128fd391fp-55};
static const real_t POWER_SERIES[] = {0x1.62e42fefa39efp-1, 0x1.ebfbdff82c597p-3,  0x1.c6b08d704ef65p-5,
                                      0x1.3b2ab6fadaacdp-7, 0x1.5d87fa56eb154p-10, 0x1.430a6c62c6b5dp-13,
                                      0x1.02003e2d81073p-16};
#elif VECTOR_BYTES == 64
enum { TABLE_BITS = 5, TABLE_OCTAVES = 124, LOG_OFFSET = 384, STEEP_EXPONENT = 128 };
static const real_t INVERSES[] = {
    0x1.f8p-1f, 0x1.e8p-1f, 0x1.d8p-1f, 0x1.dp-1f,  0x1.cp-1f,  0x1.b4p-1f, 0x1.a8p-1f, 0x1.ap-1f,
    0x1.94p-1f, 0x1.8cp-1f, 0x1.8p-1f,  0x1.78p-1f, 0x1.7p-1f,  0x1.68p-1f, 0x1.6p-1f,  0x1.58p-1f,
    0x1.5p-1f,  0x1.4cp-1f, 0x1.44p-1f, 0x1.4p-1f,  0x1.38p-1f, 0x1.34p-1f, 0x1.2cp-1f, 0x1.28p-1f,
    0x1.2p-1f,  0x1.1cp-1f, 0x1.18p-1f, 0x1.14p-1f, 0x1.1p-1f,  0x1.0cp-1f, 0x1.08p-1f, 0x1p-1f};
static const real_t LOGS[] = {0x1.8005dp+8f,  0x1.8011bcp+8f, 0x1.801e0cp+8f, 0x1.80245cp+8f, 0x1.803152p+8f,
                              0x1.803b58p+8f, 0x1.8045a8p+8f, 0x1.804cbp+8f,  0x1.80578p+8f,  0x1.805ee2p+8f,
                              0x1.806a4p+8f,  0x1.807206p+8f, 0x1.8079f8p+8f, 0x1.808216p+8f, 0x1.808a62p+8f,
                              0x1.8092ep+8f,  0x1.809b92p+8f, 0x1.809ffep+8f, 0x1.80a9p+8f,   0x1.80ad96p+8f,
                              0x1.80b6fp+8f,  0x1.80bbb4p+8f, 0x1.80c56cp+8f, 0x1.80ca62p+8f, 0x1.80d48p+8f,
                              0x1.80d9aap+8f, 0x1.80dee8p+8f, 0x1.80e438p+8f, 0x1.80e99cp+8f, 0x1.80ef14p+8f,
                              0x1.80f4a2p+8f, 0x1.81p+8f};
static const real_t LOG_RESTS[] = {0x1.f7431p-17f,   -0x1.9ab4p-17f,   -0x1.ca2e1ap-17f, -0x1.48f554p-17f,
                                   -0x1.9fd502p-17f, 0x1.169f22p-18f,  -0x1.fd64ep-17f,  -0x1.1c8f12p-22f,
                                   -0x1.18708ap-17f, 0x1.f02cf2p-18f,  -0x1.a39fbep-20f, 0x1.dc2d46p-18f,
                                   -0x1.40358ep-19f, -0x1.5a32c2p-20f, 0x1.60fe68p-17f,  0x1.408c78p-18f,
                                   -0x1.d448f8p-17f, -0x1.2b18bp-17f,  -0x1.a39fbep-18f, 0x1.ed0cbap-20f,
                                   -0x1.eac382p-20f, -0x1.f6b4c2p-20f, 0x1.1b3cdap-19f,  -0x1.78b6d4p-17f,
                                   -0x1.a39fbep-19f, 0x1.61d876p-19f,  -0x1.62336ap-17f, -0x1.0902b6p-18f,
                                   0x1.20a6dep-21f,  0x1.8ec0bap-17f,  0x1.2c8a72p-17f,  0};
static const real_t LOG_SERIES[] = {0x1.c61858p-29f, -0x1.715476p-1f, 0x1.ec9864p-2f, -0x1.71733p-2f};
static const real_t POWERS[] = {
    0x1p+0f,        0x1.059b0ep+0f, 0x1.0b5586p+0f, 0x1.11301ep+0f, 0x1.172b84p+0f, 0x1.1d4874p+0f,
    0x1.2387a6p+0f, 0x1.29e9ep+0f,  0x1.306fep+0f,  0x1.371a74p+0f, 0x1.3dea64p+0f, 0x1.44e086p+0f,
    0x1.4bfdaep+0f, 0x1.5342b6p+0f, 0x1.5ab07ep+0f, 0x1.6247ecp+0f, 0x1.6a09e6p+0f, 0x1.71f75ep+0f,
    0x1.7a1148p+0f, 0x1.82589ap+0f, 0x1.8ace54p+0f, 0x1.93737cp+0f, 0x1.9c4918p+0f, 0x1.a5503cp+0f,
    0x1.ae89fap+0f, 0x1.b7f77p+0f,  0x1.c199bep+0f, 0x1.cb720ep+0f, 0x1.d5818ep+0f, 0x1.dfc974p+0f,
    0x1.ea4afap+0f, 0x1.f50766p+0f};
static const real_t POWER_RESTS[] = {0,
                                     -0x1.947414p-25f,
                                     0x1.8d96d4p-25f,
                                     -0x1.dda2fcp-25f,
                                     -0x1.9c0c22p-27f,
                                     -0x1.a2fbb2p-25f,
                                     0x1.964904p-25f,
                                     -0x1.2b0dbcp-25f,
                                     0x1.125002p-25f,
                                     -0x1.cde8cep-26f,
                                     0x1.370be4p-25f,
                                     0x1.336de2p-30f,
                                     -0x1.0a355p-25f,
                                     -0x1.c541b4p-26f,
                                     -0x1.00d8acp-27f,
                                     -0x1.6cb284p-25f,
                                     0x1.26055cp-26f,
                                     0x1.8b2bb8p-26f,
                                     -0x1.05cb44p-25f,
                                     -0x1.1c2142p-26f,
                                     0x1.67a1cap-28f,
                                     -0x1.348e56p-25f,
                                     0x1.a3b5e4p-28f,
                                     -0x1.0b7ec8p-25f,
                                     -0x1.f9c304p-27f,
                                     -0x1.e4c886p-26f,
                                     -0x1.6961b4p-28f,
                                     -0x1.b5151ep-28f,
                                     -0x1.a5217cp-28f,
                                     -0x1.ab7132p-26f,
                                     0x1.61428ep-28f,
                                     -0x1.2ad5f8p-27f};
static const real_t POWER_SERIES[] = {0x1.62e43p-1f, 0x1.ebfcecp-3f, 0x1.c69deap-5f};
#else
enum { TABLE_BITS = 3, TABLE_OCTAVES = 124, LOG_OFFSET = 384, STEEP_EXPONENT = 16 };
static const real_t INVERSES[] = {0x1.ep-1f, 0x1.bp-1f, 0x1.8p-1f, 0x1.6p-1f,
                                  0x1.4p-1f, 0x1.3p-1f, 0x1.2p-1f, 0x1p-1f};
static const real_t LOGS[] = {0x1.8017d6p+8f, 0x1.803ecp+8f,  0x1.806a4p+8f, 0x1.808a62p+8f,
                              0x1.80ad96p+8f, 0x1.80c088p+8f, 0x1.80d48p+8f, 0x1.81p+8f};
static const real_t LOG_RESTS[] = {0x1.25b3eep-22f, -0x1.3ab7cep-18f, -0x1.a39fbep-20f, 0x1.60fe68p-17f,
                                   0x1.ed0cbap-20f, -0x1.6b9026p-19f, -0x1.a39fbep-19f, 0};
static const real_t LOG_SERIES[] = {0x1.6218cep-26f, -0x1.715476p-1f, 0x1.ec6fe4p-2f,
                                    -0x1.7155e2p-2f, 0x1.28e9b2p-2f,  -0x1.ec402ap-3f};
static const real_t POWERS[] = {0x1p+0f,        0x1.172b84p+0f, 0x1.306fep+0f,  0x1.4bfdaep+0f,
                                0x1.6a09e6p+0f, 0x1.8ace54p+0f, 0x1.ae89fap+0f, 0x1.d5818ep+0f};
static const real_t POWER_RESTS[] = {0,
                                     -0x1.9c0c22p-27f,
                                     0x1.125002p-25f,
                                     -0x1.0a355p-25f,
                                     0x1.26055cp-26f,
                                     0x1.67a1cap-28f,
                                     -0x1.f9c304p-27f,
                                     -0x1.a5217cp-28f};
static const real_t POWER_SERIES[] = {0x1.62e43p-1f, 0x1.ebfbep-3f, 0x1.c6b91ap-5f, 0x1.3b2ecep-7f};
#endif
