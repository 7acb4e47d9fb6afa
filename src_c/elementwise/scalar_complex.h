/* Part of scalar.h: complex numbers, computed in double precision. */
#pragma once

typedef struct {
    double re, im;
} so_complex;

SO_SCALAR so_complex so_complex_of(double re, double im) {
    const so_complex z = {re, im};
    return z;
}

SO_SCALAR so_complex so_multiply_complex(so_complex x, so_complex y) {
    return so_complex_of(x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re);
}

/* Scaled by a power of two, which rounds nothing: a quotient of Gaussian integers that is a tie stays one. */
SO_SCALAR so_complex so_divide_complex(so_complex x, so_complex y) {
    const double size = fabs(y.re) > fabs(y.im) ? fabs(y.re) : fabs(y.im);
    if (size == HUGE_VAL)
        return so_multiply_complex(x, so_complex_of(0, 0));
    int exponent = 0;
    const bool is_moderate = size > 0x1p-200 && size < 0x1p200 && fabs(x.re) + fabs(x.im) < 0x1p700;
    if (!is_moderate && size > 0) {
        frexp(size, &exponent);
        exponent++;
        x = so_complex_of(ldexp(x.re, -exponent), ldexp(x.im, -exponent));
        y = so_complex_of(ldexp(y.re, -exponent), ldexp(y.im, -exponent));
    }
    const so_complex product = so_multiply_complex(x, so_complex_of(y.re, -y.im));
    const double norm = y.re * y.re + y.im * y.im;
    return so_complex_of(product.re / norm, product.im / norm);
}

SO_SCALAR so_complex so_remainder_complex(so_complex x, so_complex y) {
    const so_complex quotient = so_divide_complex(x, y);
    const so_complex nearest = so_multiply_complex(y, so_complex_of(round(quotient.re), round(quotient.im)));
    return so_complex_of(x.re - nearest.re, x.im - nearest.im);
}

SO_SCALAR so_complex so_log_complex(so_complex z) {
    const double size = hypot(z.re, z.im), angle = atan2(z.im, z.re);
    const double major = fmax(fabs(z.re), fabs(z.im)), minor = fmin(fabs(z.re), fabs(z.im));
    if (size > 0.75 && size < 1.5)
        return so_complex_of(0.5 * log1p((major - 1) * (major + 1) + minor * minor), angle);
    if (size > 0x1p-1000 && size < HUGE_VAL)
        return so_complex_of(log(size), angle);
    /* The size has lost bits or overflowed, though its logarithm is modest. */
    const double scale = size < 1 ? 0x1p100 : 0.5;
    return so_complex_of(log(hypot(z.re * scale, z.im * scale)) - log(scale), angle);
}

SO_SCALAR so_complex so_exp_complex(so_complex z) {
    if (z.im == 0)
        return so_complex_of(exp(z.re), z.im);
    if (fabs(z.re) == HUGE_VAL && !(fabs(z.im) < HUGE_VAL))
        return z.re < 0 ? so_complex_of(0, 0) : so_complex_of(z.re, z.im - z.im);
    /* In two steps if the size overflows, since a part may still be finite. */
    const double size = exp(z.re > 700 ? z.re / 2 : z.re), again = z.re > 700 ? size : 1;
    return so_complex_of(size * cos(z.im) * again, size * sin(z.im) * again);
}

SO_SCALAR so_complex so_whole_power_complex(so_complex base, int exponent) {
    int bits = exponent < 0 ? -exponent : exponent;
    for (; !(bits & 1); bits >>= 1)
        base = so_multiply_complex(base, base);
    so_complex power = base;
    while (bits >>= 1) {
        base = so_multiply_complex(base, base);
        power = bits & 1 ? so_multiply_complex(power, base) : power;
    }
    return exponent < 0 ? so_divide_complex(so_complex_of(1, 0), power) : power;
}

/* As in NumPy, whole exponents below 100 are repeated products, so that 1j ** 2 is exactly -1. */
SO_SCALAR so_complex so_pow_complex(so_complex x, so_complex y) {
    if (y.re == 0 && y.im == 0)
        return so_complex_of(1, 0);
    if (x.re == 0 && x.im == 0)
        return y.re > 0 ? so_complex_of(0, 0) : so_complex_of(NAN, NAN);
    if (y.im == 0 && fabs(y.re) < 100 && y.re == floor(y.re))
        return so_whole_power_complex(x, (int)y.re);
    return so_exp_complex(so_multiply_complex(y, so_log_complex(x)));
}

SO_SCALAR so_complex so_apply_complex(so_operation operation, so_complex x, so_complex y) {
    return operation == SO_REMAINDER ? so_remainder_complex(x, y) : so_pow_complex(x, y);
}
