//! Lets borsh encode the types of other crates. A field that has one is marked
//! `#[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]`.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime};

use crate::event::Usage;

pub trait Foreign: Sized {
    fn write(&self, to: &mut impl Write) -> io::Result<()>;
    fn read(from: &mut impl Read) -> io::Result<Self>;
}

pub fn write(value: &impl Foreign, to: &mut impl Write) -> io::Result<()> {
    value.write(to)
}

pub fn read<T: Foreign>(from: &mut impl Read) -> io::Result<T> {
    T::read(from)
}

fn plain<T: BorshDeserialize>(from: &mut impl Read) -> io::Result<T> {
    T::deserialize_reader(from)
}

impl Foreign for Timestamp {
    fn write(&self, to: &mut impl Write) -> io::Result<()> {
        (self.as_second(), self.subsec_nanosecond()).serialize(to)
    }

    fn read(from: &mut impl Read) -> io::Result<Self> {
        Self::new(plain(from)?, plain(from)?).map_err(io::Error::other)
    }
}

impl Foreign for Date {
    fn write(&self, to: &mut impl Write) -> io::Result<()> {
        (self.year(), self.month(), self.day()).serialize(to)
    }

    fn read(from: &mut impl Read) -> io::Result<Self> {
        Self::new(plain(from)?, plain(from)?, plain(from)?).map_err(io::Error::other)
    }
}

impl Foreign for DateTime {
    fn write(&self, to: &mut impl Write) -> io::Result<()> {
        self.date().write(to)?;
        (self.hour(), self.minute(), self.second(), self.subsec_nanosecond()).serialize(to)
    }

    fn read(from: &mut impl Read) -> io::Result<Self> {
        let date = Date::read(from)?;
        let time = jiff::civil::Time::new(plain(from)?, plain(from)?, plain(from)?, plain(from)?);
        Ok(Self::from_parts(date, time.map_err(io::Error::other)?))
    }
}

impl Foreign for PathBuf {
    fn write(&self, to: &mut impl Write) -> io::Result<()> {
        self.as_os_str().as_bytes().serialize(to)
    }

    fn read(from: &mut impl Read) -> io::Result<Self> {
        Ok(OsString::from_vec(plain(from)?).into())
    }
}

impl Foreign for serde_json::Number {
    fn write(&self, to: &mut impl Write) -> io::Result<()> {
        self.to_string().serialize(to)
    }

    fn read(from: &mut impl Read) -> io::Result<Self> {
        Ok(plain::<String>(from)?.parse()?)
    }
}

impl Foreign for Usage {
    fn write(&self, to: &mut impl Write) -> io::Result<()> {
        self.len().serialize(to)?;
        self.iter().try_for_each(|(name, number)| name.serialize(to).and_then(|()| number.write(to)))
    }

    fn read(from: &mut impl Read) -> io::Result<Self> {
        (0..plain::<usize>(from)?).map(|_| Ok((plain(from)?, read(from)?))).collect()
    }
}

impl<T: Foreign> Foreign for Option<T> {
    fn write(&self, to: &mut impl Write) -> io::Result<()> {
        self.is_some().serialize(to)?;
        self.iter().try_for_each(|value| value.write(to))
    }

    fn read(from: &mut impl Read) -> io::Result<Self> {
        plain::<bool>(from)?.then(|| read(from)).transpose()
    }
}

impl<T: BorshSerialize + BorshDeserialize> Foreign for (T, Date) {
    fn write(&self, to: &mut impl Write) -> io::Result<()> {
        self.0.serialize(to).and_then(|()| self.1.write(to))
    }

    fn read(from: &mut impl Read) -> io::Result<Self> {
        Ok((plain(from)?, read(from)?))
    }
}

impl<K: Foreign + Ord, V: BorshSerialize + BorshDeserialize> Foreign for BTreeMap<K, V> {
    fn write(&self, to: &mut impl Write) -> io::Result<()> {
        self.len().serialize(to)?;
        self.iter().try_for_each(|(key, value)| key.write(to).and_then(|()| value.serialize(to)))
    }

    fn read(from: &mut impl Read) -> io::Result<Self> {
        (0..plain::<usize>(from)?).map(|_| Ok((read(from)?, plain(from)?))).collect()
    }
}

impl<T: BorshSerialize + BorshDeserialize> Foreign for VecDeque<(DateTime, T)> {
    fn write(&self, to: &mut impl Write) -> io::Result<()> {
        self.len().serialize(to)?;
        self.iter().try_for_each(|(time, value)| time.write(to).and_then(|()| value.serialize(to)))
    }

    fn read(from: &mut impl Read) -> io::Result<Self> {
        (0..plain::<usize>(from)?).map(|_| Ok((read(from)?, plain(from)?))).collect()
    }
}
