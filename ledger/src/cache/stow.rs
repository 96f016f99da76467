//! The plain binary form of a cache. Only the binary that wrote one reads it, so it has no names and no versions.
//!
//! The payloads' own `serde` forms leave out members and flatten others, which only JSON can read back, and slowly.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};

pub trait Stow: Sized {
    fn put(&self, bytes: &mut Vec<u8>);
    fn take(from: &mut Unpacker<'_>) -> Option<Self>;
}

/// The bytes that are left.
pub struct Unpacker<'a>(pub &'a [u8]);

impl<'a> Unpacker<'a> {
    pub fn put_bytes(run: &[u8], bytes: &mut Vec<u8>) {
        run.len().put(bytes);
        bytes.extend_from_slice(run);
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::take(self)?;
        self.0.split_off(..length)
    }
}

/// Implements [`Stow`]. The compiler refuses a list of fields or variants that is not whole.
#[macro_export]
macro_rules! stow {
    (json $($name:ty),*) => {$(
        impl $crate::cache::Stow for $name {
            fn put(&self, bytes: &mut Vec<u8>) {
                $crate::cache::Unpacker::put_bytes(&serde_json::to_vec(self).unwrap_or_default(), bytes)
            }

            fn take(from: &mut $crate::cache::Unpacker<'_>) -> Option<Self> {
                serde_json::from_slice(from.bytes()?).ok()
            }
        }
    )*};
    (enum $name:ident { $($variant:ident $(($($field:ident),*))?),* $(,)? }) => {
        impl $crate::cache::Stow for $name {
            fn put(&self, bytes: &mut Vec<u8>) {
                enum Tag { $($variant),* }
                match self {
                    $(Self::$variant $(($($field),*))? => {
                        bytes.push(Tag::$variant as u8);
                        $($($crate::cache::Stow::put($field, bytes);)*)?
                    })*
                }
            }

            fn take(from: &mut $crate::cache::Unpacker<'_>) -> Option<Self> {
                enum Tag { $($variant),* }
                let tag = *from.0.split_off_first()?;
                $(if tag == Tag::$variant as u8 {
                    $($(let $field = $crate::cache::Stow::take(from)?;)*)?
                    return Some(Self::$variant $(($($field),*))?);
                })*
                None
            }
        }
    };
    ($name:ident($($field:tt),*)) => {
        $crate::stow!($name { $($field),* });
    };
    ($name:ident { $($field:tt),* $(,)? }) => {
        impl $crate::cache::Stow for $name {
            fn put(&self, bytes: &mut Vec<u8>) {
                $($crate::cache::Stow::put(&self.$field, bytes);)*
            }

            fn take(from: &mut $crate::cache::Unpacker<'_>) -> Option<Self> {
                Some(Self { $($field: $crate::cache::Stow::take(from)?),* })
            }
        }
    };
}

/// For a type that is stowed as another.
macro_rules! by_way_of {
    ($($name:ty: $form:ty = $there:expr, $back:expr;)*) => {$(
        impl Stow for $name {
            fn put(&self, bytes: &mut Vec<u8>) {
                let there: fn(&Self) -> $form = $there;
                there(self).put(bytes)
            }

            fn take(from: &mut Unpacker<'_>) -> Option<Self> {
                let back: fn($form) -> Option<Self> = $back;
                back(Stow::take(from)?)
            }
        }
    )*};
}

macro_rules! numbers {
    ($($name:ty),*) => {
        by_way_of!($($name: [u8; size_of::<$name>()] = |own| own.to_le_bytes(), |bytes| Some(Self::from_le_bytes(bytes));)*);
    };
}

numbers!(i8, i16, i32, i64, u32, u64);

by_way_of! {
    bool: i8 = |own| i8::from(*own), |number| Some(number != 0);
    Timestamp: (i64, i32) = |own| (own.as_second(), own.subsec_nanosecond()), |(whole, part)| Self::new(whole, part).ok();
    Date: (i16, (i8, i8)) = |own| (own.year(), (own.month(), own.day())), |(y, (m, d))| Self::new(y, m, d).ok();
    Time: ((i8, i8), (i8, i32)) = |own| ((own.hour(), own.minute()), (own.second(), own.subsec_nanosecond())),
        |((h, m), (s, n))| Self::new(h, m, s, n).ok();
    DateTime: (Date, Time) = |own| (own.date(), own.time()), |(date, time)| Some(Self::from_parts(date, time));
}

stow!(json serde_json::Number);

/// Most lengths take one byte.
impl Stow for usize {
    fn put(&self, bytes: &mut Vec<u8>) {
        bytes.push((*self).min(255) as u8);
        if *self >= 255 {
            (*self as u64).put(bytes);
        }
    }

    fn take(from: &mut Unpacker<'_>) -> Option<Self> {
        match *from.0.split_off_first()? {
            255 => u64::take(from)?.try_into().ok(),
            short => Some(short.into()),
        }
    }
}

impl<const N: usize> Stow for [u8; N] {
    fn put(&self, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(self)
    }

    fn take(from: &mut Unpacker<'_>) -> Option<Self> {
        from.0.split_off(..N)?.try_into().ok()
    }
}

impl Stow for String {
    fn put(&self, bytes: &mut Vec<u8>) {
        Unpacker::put_bytes(self.as_bytes(), bytes)
    }

    fn take(from: &mut Unpacker<'_>) -> Option<Self> {
        str::from_utf8(from.bytes()?).ok().map(str::to_owned)
    }
}

impl Stow for PathBuf {
    fn put(&self, bytes: &mut Vec<u8>) {
        Unpacker::put_bytes(self.as_os_str().as_bytes(), bytes)
    }

    fn take(from: &mut Unpacker<'_>) -> Option<Self> {
        Some(OsStr::from_bytes(from.bytes()?).into())
    }
}

impl<T: Stow> Stow for Option<T> {
    fn put(&self, bytes: &mut Vec<u8>) {
        self.is_some().put(bytes);
        self.iter().for_each(|value| value.put(bytes));
    }

    fn take(from: &mut Unpacker<'_>) -> Option<Self> {
        if bool::take(from)? { T::take(from).map(Some) } else { Some(None) }
    }
}

impl<A: Stow, B: Stow> Stow for (A, B) {
    fn put(&self, bytes: &mut Vec<u8>) {
        self.0.put(bytes);
        self.1.put(bytes);
    }

    fn take(from: &mut Unpacker<'_>) -> Option<Self> {
        Some((A::take(from)?, B::take(from)?))
    }
}

macro_rules! pointers {
    ($($name:ident),*) => {$(
        impl<T: Stow> Stow for $name<T> {
            fn put(&self, bytes: &mut Vec<u8>) {
                T::put(self, bytes)
            }

            fn take(from: &mut Unpacker<'_>) -> Option<Self> {
                T::take(from).map(Self::new)
            }
        }
    )*};
}

pointers!(Box, Arc);

fn take_all<T: Stow>(from: &mut Unpacker<'_>) -> Option<Vec<T>> {
    let length = usize::take(from).filter(|length| *length <= from.0.len())?;
    let mut all = Vec::with_capacity(length);
    (0..length).try_for_each(|_| T::take(from).map(|one| all.push(one))).map(|()| all)
}

macro_rules! collections {
    ($($name:ident $($bound:ident)?),*) => {$(
        impl<T: Stow $(+ $bound)?> Stow for $name<T> {
            fn put(&self, bytes: &mut Vec<u8>) {
                self.len().put(bytes);
                self.iter().for_each(|one| one.put(bytes));
            }

            fn take(from: &mut Unpacker<'_>) -> Option<Self> {
                take_all(from).map(Self::from_iter)
            }
        }
    )*};
}

collections!(Vec, VecDeque, BTreeSet Ord);

impl<K: Stow + Ord, V: Stow> Stow for BTreeMap<K, V> {
    fn put(&self, bytes: &mut Vec<u8>) {
        self.len().put(bytes);
        for (key, value) in self {
            key.put(bytes);
            value.put(bytes);
        }
    }

    fn take(from: &mut Unpacker<'_>) -> Option<Self> {
        take_all::<(K, V)>(from).map(Self::from_iter)
    }
}
