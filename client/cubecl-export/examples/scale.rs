use cubecl::prelude::*;
use graphkiln_cubecl_export::{Kernel, export};

#[cube]
fn scale(x: &Array<Line<f32>>, y: &mut Array<Line<f32>>, factor: f32) {
    y[ABSOLUTE_POS] = x[ABSOLUTE_POS] * Line::new(factor);
}

fn main() {
    let kernel = Kernel::new("scale", CubeDim::new_1d(256));
    println!("{}", export!(kernel, scale::expand, array("x", 4), array_mut("y", 4), scalar("factor")));
}
