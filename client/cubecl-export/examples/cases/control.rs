//! Branches, loops and builtins.

use crate::{Cases, case};
use cubecl::prelude::*;

#[cube]
fn switch(choice: &Array<u32>, x: &Array<f32>, y: &mut Array<f32>) {
    let v = x[ABSOLUTE_POS];
    y[ABSOLUTE_POS] = match choice[ABSOLUTE_POS] {
        0 => v + 1.0,
        1 | 4 => v * v,
        2 => y[ABSOLUTE_POS],
        _ => -v,
    };
}

#[cube]
fn early_return(x: &Array<i32>, y: &mut Array<i32>, rows: u32) {
    if ABSOLUTE_POS >= rows {
        terminate!();
    }
    for i in 0..3u32 {
        for j in 0..4u32 {
            if x[ABSOLUTE_POS * 12 + i * 4 + j] < 0 {
                y[ABSOLUTE_POS] = (i * 4 + j) as i32;
                terminate!();
            }
        }
    }
    y[ABSOLUTE_POS] = -1;
}

#[cube]
fn collatz(x: &Array<u32>, steps: &mut Array<u32>) {
    let mut n = x[ABSOLUTE_POS];
    let mut count = 0u32;
    while n > 1 {
        n = if n & 1 == 0 { n / 2 } else { 3 * n + 1 };
        count += 1;
        if count == 50 {
            break;
        }
    }
    steps[ABSOLUTE_POS] = count;
}

#[cube]
fn ranges(y: &mut Array<i64>, start: i32, step: u32, far: u64) {
    let mut total = 0i64;
    for i in start..=UNIT_POS as i32 {
        total += i as i64;
    }
    for i in range_stepped(UNIT_POS, 20u32, step) {
        total += 100 * i as i64;
    }
    for i in UNIT_POS as u64..far {
        if i > 9 {
            break;
        }
        total += 10000;
    }
    y[UNIT_POS] = total;
}

#[cube]
fn builtins(y: &mut Array<u32>) {
    let at = ABSOLUTE_POS * 8;
    y[at] = UNIT_POS;
    y[at + 1] = CUBE_POS;
    y[at + 2] = UNIT_POS_X + 10 * UNIT_POS_Y + 100 * UNIT_POS_Z;
    y[at + 3] = CUBE_POS_X + 10 * CUBE_POS_Y + 100 * CUBE_POS_Z;
    y[at + 4] = ABSOLUTE_POS_X + 100 * ABSOLUTE_POS_Y + 10000 * ABSOLUTE_POS_Z;
    y[at + 5] = CUBE_DIM_X + 10 * CUBE_DIM_Y + 100 * CUBE_DIM_Z + 1000 * CUBE_DIM;
    y[at + 6] = CUBE_COUNT_X + 10 * CUBE_COUNT_Y + 100 * CUBE_COUNT_Z + 1000 * CUBE_COUNT;
    y[at + 7] = UNIT_POS_PLANE + 100 * PLANE_DIM + 10000 * CUBE_CLUSTER_DIM + CUBE_POS_CLUSTER;
}

#[derive(CubeType)]
struct Affine {
    scale: f32,
    shift: f32,
}

#[cube(debug_symbols)]
fn structure(x: &mut Array<f32>, map: Affine) {
    comment!("in place");
    x[ABSOLUTE_POS] = x[ABSOLUTE_POS] * map.scale + map.shift;
}

/// A struct's parts are declared one by one, so this does without the macro.
fn export_structure() -> String {
    let mut kernel = graphkiln_cubecl_export::Kernel::new("structure", CubeDim::new_1d(16));
    let x = kernel.array_mut("x", 1);
    let map = AffineExpand { scale: kernel.scalar("scale"), shift: kernel.scalar("shift") };
    structure::expand(kernel.scope(), x, map);
    kernel.into_json()
}

pub fn cases() -> Cases {
    vec![
        case!("switch", [32, 1, 1], switch::expand, array("choice", 1), array("x", 1), array_mut("y", 1)),
        case!(
            "early_return",
            [32, 1, 1].unchecked,
            early_return::expand,
            array("x", 1),
            array_mut("y", 1),
            scalar("rows")
        ),
        case!("collatz", [32, 1, 1], collatz::expand, array("x", 1), array_mut("steps", 1)),
        case!("ranges", [24, 1, 1], ranges::expand, array_mut("y", 1), scalar("start"), scalar("step"), scalar("far")),
        case!("builtins", [5, 4, 2], builtins::expand, array_mut("y", 1)),
        ("structure", export_structure()),
    ]
}
