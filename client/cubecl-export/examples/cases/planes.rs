//! Plane operations and cooperative matrices.

use crate::{Cases, case};
use cmma::{Matrix, MatrixIdent, MatrixLayout};
use cubecl::prelude::*;
use half::f16;

/// Each plane takes one row.
#[cube]
fn softmax(x: &Tensor<f32>, y: &mut Tensor<f32>) {
    if ABSOLUTE_POS_Y >= x.shape(0) {
        terminate!();
    }
    let (start, width) = (ABSOLUTE_POS_Y * x.stride(0), x.shape(1));
    let mut highest = f32::new(f32::NEG_INFINITY);
    for i in range_stepped(UNIT_POS_X, width, PLANE_DIM) {
        highest = Max::max(highest, x[start + i]);
    }
    highest = plane_max(highest);
    let mut total = 0.0f32;
    for i in range_stepped(UNIT_POS_X, width, PLANE_DIM) {
        total += Exp::exp(x[start + i] - highest);
    }
    total = plane_sum(total);
    for i in range_stepped(UNIT_POS_X, width, PLANE_DIM) {
        y[start + i] = Exp::exp(x[start + i] - highest) / total;
    }
}

#[cube]
fn scans(x: &Array<Line<i32>>, y: &mut Array<Line<i32>>) {
    let v = x[UNIT_POS];
    y[UNIT_POS] = plane_inclusive_sum(v);
    y[CUBE_DIM + UNIT_POS] = plane_exclusive_sum(v);
    y[2 * CUBE_DIM + UNIT_POS] = plane_inclusive_prod(v);
    y[3 * CUBE_DIM + UNIT_POS] = plane_exclusive_prod(v);
    y[4 * CUBE_DIM + UNIT_POS] = plane_prod(v);
    y[5 * CUBE_DIM + UNIT_POS] = plane_min(v);
}

#[cube]
fn shuffles(x: &Array<f16>, y: &mut Array<f16>) {
    let v = x[UNIT_POS];
    y[UNIT_POS] = plane_broadcast(v, 5u32);
    y[CUBE_DIM + UNIT_POS] = plane_shuffle(v, UNIT_POS * 3);
    y[2 * CUBE_DIM + UNIT_POS] = plane_shuffle_xor(v, 9u32);
    y[3 * CUBE_DIM + UNIT_POS] = plane_shuffle_up(v, 2u32);
    y[4 * CUBE_DIM + UNIT_POS] = plane_shuffle_down(v, 7u32);
    y[5 * CUBE_DIM + UNIT_POS] = plane_sum(v);
}

/// Only the units that take a branch take part in its plane operations.
#[cube]
fn votes(x: &Array<u32>, y: &mut Array<u32>, ballots: &mut Array<Line<u32>>) {
    let v = x[UNIT_POS];
    if v & 1 == 1 {
        y[UNIT_POS] = plane_sum(v) + select(plane_elect(), 10000u32, 0u32);
    } else {
        y[UNIT_POS] = u32::cast_from(plane_all(v < 60)) + 2 * u32::cast_from(plane_any(v > 60));
    }
    ballots[UNIT_POS] = plane_ballot(v > 30);
}

/// Each plane makes one 16 x 16 tile of `a * transpose(b) + 0.5`, from rows of 32 elements.
#[cube]
fn cooperative_matmul(a: &Array<f16>, b: &Array<f16>, c: &mut Array<f32>, rounded: &mut Array<f16>) {
    let total = Matrix::<f32>::from_value(MatrixIdent::Accumulator, 16u32, 16u32, 16u32, MatrixLayout::Undefined, 0.5);
    for start in range_stepped(0u32, 32u32, 16u32) {
        let rows = a.slice(UNIT_POS_Y * 512 + start, a.len());
        let left = Matrix::<f16>::from_slice(MatrixIdent::A, 16u32, 16u32, 16u32, MatrixLayout::RowMajor, &rows, 32);
        let columns = b.slice(start, b.len());
        let right =
            Matrix::<f16>::from_slice(MatrixIdent::B, 16u32, 16u32, 16u32, MatrixLayout::ColMajor, &columns, 32);
        cmma::execute::<f16, f16, f32, f32>(&left, &right, &total, &total);
    }
    cmma::store(&mut c.slice_mut(UNIT_POS_Y * 256, 512), &total, 16, MatrixLayout::RowMajor);
    let narrow = cmma::cast::<f32, f16>(&total);
    cmma::store(&mut rounded.slice_mut(UNIT_POS_Y * 256, 512), &narrow, 16, MatrixLayout::ColMajor);
}

/// An oblong integer product whose operands come from lines, one of them in shared memory.
#[cube]
fn cooperative_integers(a: &Array<Line<i8>>, b: &Array<Line<i8>>, c: &mut Array<i32>) {
    let mut staged = SharedMemory::<i8>::new_lined(33, 4u32);
    staged[UNIT_POS + 1] = a[UNIT_POS];
    sync_plane();
    let left = unsafe { Matrix::<i8>::uninitialized(MatrixIdent::A, 8u32, 32u32, 16u32, MatrixLayout::RowMajor) };
    let right = unsafe { Matrix::<i8>::uninitialized(MatrixIdent::B, 8u32, 32u32, 16u32, MatrixLayout::RowMajor) };
    let total = Matrix::<i32>::from_value(MatrixIdent::Accumulator, 8u32, 32u32, 16u32, MatrixLayout::Undefined, 0);
    cmma::load(&left, &staged.slice(1, 33), 16);
    cmma::load(&right, &b.to_slice(), 32);
    cmma::load_with_layout(&total, &c.to_slice(), 32, MatrixLayout::RowMajor);
    cmma::execute::<i8, i8, i32, i32>(&left, &right, &total, &total);
    cmma::store(&mut c.to_slice_mut(), &total, 32, MatrixLayout::RowMajor);
}

pub fn cases() -> Cases {
    vec![
        case!("plane_softmax", [32, 4, 1], softmax::expand, tensor("x", 1, 2), tensor_mut("y", 1, 2)),
        case!("plane_scans", [10, 4, 1], scans::expand, array("x", 2), array_mut("y", 2)),
        case!("plane_shuffles", [64, 1, 1], shuffles::expand, array("x", 1), array_mut("y", 1)),
        case!("plane_votes", [16, 4, 1], votes::expand, array("x", 1), array_mut("y", 1), array_mut("ballots", 4)),
        case!(
            "cmma_f16",
            [32, 2, 1],
            cooperative_matmul::expand,
            array("a", 1),
            array("b", 1),
            array_mut("c", 1),
            array_mut("rounded", 1)
        ),
        case!("cmma_i8", [32, 1, 1], cooperative_integers::expand, array("a", 4), array("b", 4), array_mut("c", 1)),
    ]
}
