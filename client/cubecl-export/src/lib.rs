//! Writes a `#[cube]` function as the JSON that Graphkiln compiles. It needs no GPU and no CubeCL runtime.
//!
//! ```
#![doc = include_str!("../examples/scale.rs")]
//! ```

use cubecl::compute::{Binding, ScalarBinding};
use cubecl::ir::{ExpandElement, Id, StorageType, Type, VariableKind};
use cubecl::prelude::*;
use serde::Serialize;
use serde_value::Value;

/// Of the envelope. It changes only if an older server would misread a newer file.
const FORMAT_VERSION: u32 = 1;
const CUBECL_VERSION: &str = "0.8.1";

/// Declares a function's parameters in order, expands it, and returns the JSON.
///
/// Each parameter is a call of one of [`Kernel`]'s methods, such as `array("x", 4)` or `comptime(16)`.
#[macro_export]
macro_rules! export {
    (@declare $kernel:ident, $expand:expr, [$($done:ident)*] $method:ident($($given:expr),*) $($rest:tt)*) => {
        let parameter = $kernel.$method($($given),*);
        $crate::export!(@declare $kernel, $expand, [$($done)* parameter] $($rest)*);
    };
    (@declare $kernel:ident, $expand:expr, [$($done:ident)*]) => {
        $expand($kernel.scope(), $($done),*);
    };
    ($kernel:expr, $expand:expr $(, $method:ident($($given:expr),*))* $(,)?) => {{
        let mut kernel: $crate::Kernel = $kernel;
        $crate::export!(@declare kernel, $expand, [] $($method($($given),*))*);
        kernel.into_json()
    }};
}

/// A kernel that is being exported. Its arguments take the order in which they are declared.
pub struct Kernel {
    name: String,
    cube_dim: CubeDim,
    checked: bool,
    arguments: Vec<Argument>,
    builder: KernelBuilder,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Argument {
    Array { name: String, buffer: Id },
    Tensor { name: String, buffer: Id, rank: u32 },
    Scalar { name: String, scalar: Id, ty: StorageType },
}

#[derive(Serialize)]
struct Envelope {
    format: &'static str,
    version: u32,
    cubecl: &'static str,
    name: String,
    checked: bool,
    cube_dim: CubeDim,
    arguments: Vec<Argument>,
    buffers: Vec<Binding>,
    scalars: Vec<ScalarBinding>,
    body: Value,
}

impl Kernel {
    /// A kernel with the meaning of `launch`: outside a global buffer, a read gives 0 and a write is dropped.
    pub fn new(name: &str, cube_dim: CubeDim) -> Self {
        let mut builder = KernelBuilder::new();
        // Debug information holds a map whose keys are structs, which JSON cannot express.
        builder.scope.debug.enabled = false;
        Self { name: name.into(), cube_dim, checked: true, arguments: Vec::new(), builder }
    }

    /// Like `launch_unchecked`, except that an access outside a buffer ends the run with an error.
    pub fn unchecked(self) -> Self {
        Self { checked: false, ..self }
    }

    /// An `&Array<T>` whose items are lines of `line_size` elements.
    pub fn array<T: CubePrimitive>(&mut self, name: &str, line_size: u32) -> ExpandElementTyped<Array<T>> {
        self.buffer::<T>(name, None, line_size, KernelBuilder::input_array).into()
    }

    /// An `&mut Array<T>`.
    pub fn array_mut<T: CubePrimitive>(&mut self, name: &str, line_size: u32) -> ExpandElementTyped<Array<T>> {
        self.buffer::<T>(name, None, line_size, KernelBuilder::output_array).into()
    }

    /// A `&Tensor<T>`. Its rank is fixed here; its shape and strides come with each run.
    pub fn tensor<T: CubePrimitive>(&mut self, name: &str, line_size: u32, rank: u32) -> ExpandElementTyped<Tensor<T>> {
        self.buffer::<T>(name, Some(rank), line_size, KernelBuilder::input_tensor).into()
    }

    /// A `&mut Tensor<T>`.
    pub fn tensor_mut<T: CubePrimitive>(
        &mut self,
        name: &str,
        line_size: u32,
        rank: u32,
    ) -> ExpandElementTyped<Tensor<T>> {
        self.buffer::<T>(name, Some(rank), line_size, KernelBuilder::output_tensor).into()
    }

    /// A number that comes with each run.
    pub fn scalar<T: CubePrimitive>(&mut self, name: &str) -> ExpandElementTyped<T> {
        let ty = T::as_type(&self.builder.scope);
        let variable = self.builder.scalar(ty);
        let VariableKind::GlobalScalar(scalar) = variable.kind else { unreachable!("the builder made a scalar") };
        self.arguments.push(Argument::Scalar { name: name.into(), scalar, ty });
        variable.into()
    }

    /// A `#[comptime]` parameter. Its value becomes part of the graph.
    pub fn comptime<T>(&mut self, value: T) -> T {
        value
    }

    /// The first parameter of a function's `expand`, for callers that do without [`export!`].
    pub fn scope(&mut self) -> &mut Scope {
        &mut self.builder.scope
    }

    /// The graph, once the function has been expanded into [`Kernel::scope`].
    pub fn into_json(self) -> String {
        let definition = self.builder.build(KernelSettings::default());
        let mut body = serde_value::to_value(&definition.body).expect("a value tree holds any scope");
        spell_non_finite(&mut body);
        let envelope = Envelope {
            format: "cubecl",
            version: FORMAT_VERSION,
            cubecl: CUBECL_VERSION,
            name: self.name,
            checked: self.checked,
            cube_dim: self.cube_dim,
            arguments: self.arguments,
            buffers: definition.buffers,
            scalars: definition.scalars,
            body,
        };
        serde_json::to_string(&envelope).expect("without debug information, every key is a string")
    }

    fn buffer<T: CubePrimitive>(
        &mut self,
        name: &str,
        rank: Option<u32>,
        line_size: u32,
        bind: fn(&mut KernelBuilder, Type) -> ExpandElement,
    ) -> ExpandElement {
        let item = Type::new(T::as_type(&self.builder.scope)).line(line_size);
        let variable = bind(&mut self.builder, item);
        let (name, buffer) = (name.into(), variable.index().expect("a buffer has an id"));
        self.arguments.push(match rank {
            Some(rank) => Argument::Tensor { name, buffer, rank },
            None => Argument::Array { name, buffer },
        });
        variable
    }
}

/// serde_json would write NaN and both infinities as `null`.
fn spell_non_finite(value: &mut Value) {
    match value {
        Value::F64(x) if x.is_nan() => *value = Value::String("NaN".into()),
        Value::F64(x) if x.is_infinite() => {
            *value = Value::String(if *x > 0.0 { "Infinity" } else { "-Infinity" }.into());
        }
        Value::Option(Some(inner)) | Value::Newtype(inner) => spell_non_finite(inner),
        Value::Seq(items) => items.iter_mut().for_each(spell_non_finite),
        Value::Map(fields) => fields.values_mut().for_each(spell_non_finite),
        _ => {}
    }
}
