//! Modules for `#[serde(with)]` that store an enum of `cerco_core` by its name.

macro_rules! by_name {
    ($module:ident, $type:ty) => {
        #[doc = concat!("For a [`", stringify!($type), "`].")]
        pub mod $module {
            use serde::{Deserialize, Deserializer, Serializer, de::Error};

            pub(crate) fn parse(name: &str) -> Option<$type> {
                <$type>::ALL.into_iter().find(|value| value.name() == name)
            }

            /// Writes the name.
            pub fn serialize<S: Serializer>(value: &$type, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_str(value.name())
            }

            /// Reads a name.
            pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<$type, D::Error> {
                parse(&String::deserialize(from)?).ok_or_else(|| D::Error::custom("unknown name"))
            }
        }
    };
}

by_name!(action, cerco_core::Action);
by_name!(protocol, cerco_core::Protocol);
by_name!(verdict, cerco_core::event::Verdict);
