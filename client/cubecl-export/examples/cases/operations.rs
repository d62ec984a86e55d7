//! Arithmetic of every kind. Where a kernel tries many operations, each fills one row of `y`.

use crate::{Cases, case};
use cubecl::prelude::*;
use half::{bf16, f16};

#[cube]
fn gelu<F: Float>(x: &Array<Line<F>>, y: &mut Array<Line<F>>) {
    if ABSOLUTE_POS < x.len() {
        let v = x[ABSOLUTE_POS];
        let bell = Line::erf(v * Line::new(F::new(core::f32::consts::FRAC_1_SQRT_2)));
        y[ABSOLUTE_POS] = v * Line::new(F::new(0.5)) * (bell + Line::new(F::new(1.0)));
    }
}

#[cube]
fn axpy<F: Float>(a: F, x: &Array<Line<F>>, y: &mut Array<Line<F>>) {
    y[ABSOLUTE_POS] += x[ABSOLUTE_POS] * Line::new(a);
}

#[cube]
fn put<T: CubePrimitive>(y: &mut Array<T>, #[comptime] row: u32, value: T) {
    y[row * CUBE_DIM + UNIT_POS] = value;
}

/// CubeCL's `fma` lacks the module that lets a `#[cube]` function call it.
mod fma {
    pub use cubecl::prelude::fma_expand as expand;
}

#[cube]
fn float_math<F: Float>(a: &Array<F>, b: &Array<F>, y: &mut Array<F>) {
    let (p, q) = (a[UNIT_POS], b[UNIT_POS]);
    put::<F>(y, 0u32, F::exp(p));
    put::<F>(y, 1u32, F::log(q));
    put::<F>(y, 2u32, F::log1p(q));
    put::<F>(y, 3u32, F::cos(p));
    put::<F>(y, 4u32, F::sin(p));
    put::<F>(y, 5u32, F::tanh(p));
    put::<F>(y, 6u32, F::sqrt(q));
    put::<F>(y, 7u32, F::round(p));
    put::<F>(y, 8u32, F::floor(p));
    put::<F>(y, 9u32, F::ceil(p));
    put::<F>(y, 10u32, F::trunc(p));
    put::<F>(y, 11u32, F::recip(q));
    put::<F>(y, 12u32, F::powf(q, p));
    put::<F>(y, 13u32, <F as Powi<i32>>::powi(p, UNIT_POS as i32 % 7 - 3));
    put::<F>(y, 14u32, fma::<F>(p, q, p));
    put::<F>(y, 15u32, F::clamp(p, F::new(-1.0), q));
    put::<F>(y, 16u32, F::cast_from(f64::cast_from(p) % f64::cast_from(q)));
    put::<F>(y, 17u32, F::rem(p, q));
    put::<F>(y, 18u32, F::abs(p) - (-q) / p);
}

#[cube]
fn non_finite(a: &Array<f32>, b: &Array<f32>, y: &mut Array<f32>) {
    let (p, q) = (a[UNIT_POS], b[UNIT_POS]);
    put::<f32>(y, 0u32, Max::max(p, q));
    put::<f32>(y, 1u32, Min::min(p, q));
    put::<f32>(y, 2u32, select(<f32 as IsNan>::is_nan(p), f32::new(f32::INFINITY), f32::new(f32::NEG_INFINITY)));
    put::<f32>(y, 3u32, select(<f32 as IsInf>::is_inf(p), f32::new(f32::NAN), p));
}

#[cube]
fn comparisons(a: &Array<f32>, b: &Array<f32>, y: &mut Array<bool>) {
    let (p, q) = (a[UNIT_POS], b[UNIT_POS]);
    put::<bool>(y, 0u32, p < q);
    put::<bool>(y, 1u32, p <= q);
    put::<bool>(y, 2u32, p == q);
    put::<bool>(y, 3u32, p != q);
    put::<bool>(y, 4u32, p >= q);
    put::<bool>(y, 5u32, p > q);
    put::<bool>(y, 6u32, (p > 0.0 && q > 0.0) || !bool::cast_from(p));
}

#[cube]
fn integer_math<I: Int>(a: &Array<I>, b: &Array<I>, y: &mut Array<I>) {
    let (p, q) = (a[UNIT_POS], b[UNIT_POS]);
    put::<I>(y, 0u32, p * q + p - q);
    put::<I>(y, 1u32, p / q);
    put::<I>(y, 2u32, p % q);
    put::<I>(y, 3u32, <I as Remainder>::rem(p, q));
    put::<I>(y, 4u32, SaturatingAdd::saturating_add(p, q));
    put::<I>(y, 5u32, SaturatingSub::saturating_sub(p, q));
    put::<I>(y, 6u32, Max::max(p, q));
    put::<I>(y, 7u32, Min::min(p, q));
    put::<I>(y, 8u32, Abs::abs(p));
}

#[cube]
fn bits(a: &Array<i32>, b: &Array<i32>, y: &mut Array<i32>) {
    let (p, q) = (a[UNIT_POS], b[UNIT_POS]);
    put::<i32>(y, 0u32, (p & q) ^ (p | 0x55));
    put::<i32>(y, 1u32, p << UNIT_POS as i32);
    put::<i32>(y, 2u32, p >> UNIT_POS as i32);
    put::<i32>(y, 3u32, (p as u32 >> UNIT_POS) as i32);
    put::<i32>(y, 4u32, BitwiseNot::bitwise_not(p));
    put::<i32>(y, 5u32, <i32 as CountOnes>::count_ones(p) as i32);
    put::<i32>(y, 6u32, ReverseBits::reverse_bits(p));
    put::<i32>(y, 7u32, <i32 as LeadingZeros>::leading_zeros(p) as i32);
    put::<i32>(y, 8u32, <i32 as FindFirstSet>::find_first_set(p) as i32);
    put::<i32>(y, 9u32, MulHi::mul_hi(p, q));
    put::<i32>(y, 10u32, MulHi::mul_hi(p as u32, q as u32) as i32);
}

#[cube]
fn casts(x: &Array<f32>, whole: &mut Array<i32>, byte: &mut Array<u8>, half: &mut Array<f16>) {
    whole[UNIT_POS] = i32::cast_from(x[UNIT_POS]);
    byte[UNIT_POS] = u8::cast_from(whole[UNIT_POS]);
    half[UNIT_POS] = f16::cast_from(x[UNIT_POS]);
}

#[cube]
fn reinterpret(x: &Array<Line<f16>>, words: &mut Array<u64>, bytes: &mut Array<Line<i8>>) {
    words[UNIT_POS] = u64::reinterpret(x[UNIT_POS]);
    bytes[UNIT_POS] = Line::<i8>::reinterpret(words[UNIT_POS]);
}

#[cube]
fn geometry(a: &Array<f32>, b: &Array<f32>, y: &mut Array<f32>, unit: &mut Array<f32>) {
    put::<f32>(y, 0u32, f32::dot(a[UNIT_POS], b[UNIT_POS]));
    put::<f32>(y, 1u32, f32::magnitude(a[UNIT_POS]));
    unit[UNIT_POS] = f32::normalize(a[UNIT_POS]);
}

#[cube]
fn lanes(x: &Array<Line<i32>>, y: &mut Array<Line<i32>>) {
    let given = x[UNIT_POS];
    let mut line = Line::<i32>::empty(4u32).fill(7);
    line[0] = given[UNIT_POS % 4];
    line[UNIT_POS % 3 + 1] = given[3];
    y[UNIT_POS] = select_many(line.less_than(given), line, given + Line::new(100));
}

pub fn cases() -> Cases {
    macro_rules! binary {
        ($name:literal, $expand:expr) => {
            case!($name, [40, 1, 1], $expand, array("a", 1), array("b", 1), array_mut("y", 1))
        };
    }
    vec![
        case!("gelu_lines", [256, 1, 1], gelu::expand::<f32>, array("x", 4), array_mut("y", 4)),
        case!("gelu_scalars", [256, 1, 1], gelu::expand::<f32>, array("x", 1), array_mut("y", 1)),
        case!("axpy_f32", [256, 1, 1], axpy::expand::<f32>, scalar("a"), array("x", 4), array_mut("y", 4)),
        case!("axpy_f16", [64, 1, 1], axpy::expand::<f16>, scalar("a"), array("x", 8), array_mut("y", 8)),
        case!("axpy_bf16", [64, 1, 1], axpy::expand::<bf16>, scalar("a"), array("x", 2), array_mut("y", 2)),
        binary!("math_f32", float_math::expand::<f32>),
        binary!("math_f64", float_math::expand::<f64>),
        binary!("non_finite", non_finite::expand),
        binary!("comparisons", comparisons::expand),
        binary!("integers_i8", integer_math::expand::<i8>),
        binary!("integers_u32", integer_math::expand::<u32>),
        binary!("integers_i64", integer_math::expand::<i64>),
        binary!("bits", bits::expand),
        case!(
            "casts",
            [16, 1, 1],
            casts::expand,
            array("x", 1),
            array_mut("whole", 1),
            array_mut("byte", 1),
            array_mut("half", 1)
        ),
        case!(
            "reinterpret",
            [8, 1, 1],
            reinterpret::expand,
            array("x", 4),
            array_mut("words", 1),
            array_mut("bytes", 8)
        ),
        case!(
            "geometry",
            [8, 1, 1],
            geometry::expand,
            array("a", 4),
            array("b", 4),
            array_mut("y", 1),
            array_mut("unit", 4)
        ),
        case!("lanes", [24, 1, 1], lanes::expand, array("x", 4), array_mut("y", 4)),
    ]
}
