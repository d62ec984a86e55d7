//! Arrays of every kind, tensors, slices and atomics.

use crate::{Cases, case};
use cubecl::prelude::*;
use half::f16;

#[cube]
fn neighbours(x: &Array<Line<f32>>, y: &mut Array<Line<f32>>) {
    y[ABSOLUTE_POS] = x[ABSOLUTE_POS - 1] + x[ABSOLUTE_POS + 1];
}

#[cube]
fn gather(x: &Array<f32>, at: &Array<u32>, y: &mut Array<f32>) {
    y[ABSOLUTE_POS] = x[at[ABSOLUTE_POS]];
}

#[cube]
fn contiguous(x: &Tensor<f32>, y: &mut Tensor<f32>) {
    if ABSOLUTE_POS < y.len() {
        let mut offset = 0;
        for axis in 0..x.rank() {
            offset += y.coordinate(ABSOLUTE_POS, axis) * x.stride(axis);
        }
        y[ABSOLUTE_POS] = x[offset];
    }
}

#[cube]
fn metadata(x: &Tensor<Line<f32>>, a: &Array<Line<f32>>, y: &mut Array<u32>) {
    y[0] = x.len();
    y[1] = x.buffer_len();
    y[2] = x.rank();
    y[3] = x.shape(1);
    y[4] = x.stride(0);
    y[5] = a.len();
    y[6] = Array::<f32>::new(5u32).len();
}

#[cube]
fn sort_rows(x: &Array<i32>, y: &mut Array<i32>) {
    let mut row = Array::<i32>::new(6u32);
    for i in 0..6u32 {
        let value = x[ABSOLUTE_POS * 6 + i];
        let mut j = i;
        while j > 0 {
            if row[j - 1] <= value {
                break;
            }
            row[j] = row[j - 1];
            j -= 1;
        }
        row[j] = value;
    }
    sync_cube();
    for i in 0..6u32 {
        y[ABSOLUTE_POS * 6 + i] = row[i];
    }
}

#[cube]
fn lookup(at: &Array<u32>, y: &mut Array<f32>) {
    if ABSOLUTE_POS < at.len() {
        let table = Array::<f32>::from_data([0.5f32, -2.0, f32::INFINITY, 8.0]);
        y[ABSOLUTE_POS] = table[at[ABSOLUTE_POS]] + table[0];
    }
}

#[cube]
fn slices(x: &Array<Line<f32>>, y: &mut Array<Line<f32>>, pairs: &mut Array<Line<f32>>) {
    let tail = x.slice(2, 14);
    copy_bulk::<Line<f32>>(&tail, UNIT_POS * 3, &mut y.slice_mut(1, 9), UNIT_POS * 2, 2u32);
    pairs[UNIT_POS] = tail.with_line_size(2u32)[UNIT_POS];
}

#[cube]
fn histogram(x: &Array<u32>, bins: &mut Array<Atomic<u32>>) {
    if ABSOLUTE_POS < x.len() {
        Atomic::add(&bins[x[ABSOLUTE_POS]], 1);
    }
}

#[cube]
fn shared_histogram(x: &Array<u32>, bins: &Array<Atomic<u32>>) {
    let local = SharedMemory::<Atomic<u32>>::new(16);
    if UNIT_POS < 16 {
        Atomic::store(&local[UNIT_POS], 0);
    }
    sync_cube();
    for i in range_stepped(ABSOLUTE_POS, x.len(), CUBE_DIM * CUBE_COUNT) {
        Atomic::add(&local[x[i] % 16], 1);
    }
    sync_cube();
    if UNIT_POS < 16 {
        Atomic::add(&bins[UNIT_POS], Atomic::load(&local[UNIT_POS]));
    }
}

#[cube]
fn atomics(x: &Array<i32>, all: &mut Array<Atomic<i32>>, own: &mut Array<Atomic<i32>>, old: &mut Array<i32>) {
    let v = x[ABSOLUTE_POS];
    Atomic::sub(&all[0], v);
    Atomic::max(&all[1], v);
    Atomic::min(&all[2], v);
    Atomic::and(&all[3], v | 0x70);
    Atomic::or(&all[4], v & 0x3c);
    Atomic::xor(&all[5], v);
    let before = Atomic::swap(&own[ABSOLUTE_POS], v % 2);
    old[ABSOLUTE_POS] = before + Atomic::compare_and_swap(&own[ABSOLUTE_POS], 1, 9);
}

#[cube]
fn atomic_sum<F: Float>(x: &Array<F>, total: &mut Array<Atomic<F>>) {
    Atomic::add(&total[0], x[ABSOLUTE_POS]);
}

pub fn cases() -> Cases {
    vec![
        case!("checked_edges", [32, 1, 1], neighbours::expand, array("x", 2), array_mut("y", 2)),
        case!("checked_gather", [32, 1, 1], gather::expand, array("x", 1), array("at", 1), array_mut("y", 1)),
        case!(
            "unchecked_gather",
            [32, 1, 1].unchecked,
            gather::expand,
            array("x", 1),
            array("at", 1),
            array_mut("y", 1)
        ),
        case!("strided_tensor", [32, 1, 1], contiguous::expand, tensor("x", 1, 3), tensor_mut("y", 1, 3)),
        case!("metadata", [1, 1, 1], metadata::expand, tensor("x", 4, 2), array("a", 2), array_mut("y", 1)),
        case!("local_array", [20, 1, 1], sort_rows::expand, array("x", 1), array_mut("y", 1)),
        case!("constant_array", [32, 1, 1], lookup::expand, array("at", 1), array_mut("y", 1)),
        case!("slices", [4, 1, 1], slices::expand, array("x", 4), array_mut("y", 4), array_mut("pairs", 2)),
        case!("histogram", [64, 1, 1], histogram::expand, array("x", 1), array_mut("bins", 1)),
        case!("shared_histogram", [64, 1, 1], shared_histogram::expand, array("x", 1), array("bins", 1)),
        case!(
            "atomics",
            [32, 1, 1],
            atomics::expand,
            array("x", 1),
            array_mut("all", 1),
            array_mut("own", 1),
            array_mut("old", 1)
        ),
        case!("atomic_sum_f32", [32, 1, 1], atomic_sum::expand::<f32>, array("x", 1), array_mut("total", 1)),
        case!("atomic_sum_f16", [32, 1, 1], atomic_sum::expand::<f16>, array("x", 1), array_mut("total", 1)),
    ]
}
