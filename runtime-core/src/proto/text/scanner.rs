//! The tokens of the text format.

use crate::error::corrupt;
use crate::{Error, Result};

pub(super) struct Scanner<'a> {
    text: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a [u8]) -> Self {
        Self { text, rest: text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text) }
    }

    /// An error that gives the current line.
    pub(super) fn error(&self, message: impl std::fmt::Display) -> Error {
        let read = &self.text[..self.text.len() - self.rest.len()];
        // CRLF ends one line, not two.
        let pairs = read.windows(2).filter(|pair| pair == b"\r\n").count();
        corrupt!("line {}: {message}", read.split(|&byte| ends_line(byte)).count() - pairs)
    }

    pub(super) fn expected(&mut self, what: &str) -> Error {
        match self.peek() {
            Some(byte) => self.error(format!("expected {what}, but found `{}`", byte.escape_ascii())),
            None => self.error(format!("expected {what}, but the text ends")),
        }
    }

    /// The first byte of the next token.
    pub(super) fn peek(&mut self) -> Option<u8> {
        loop {
            self.rest = self.rest.trim_ascii_start();
            match self.rest.first() {
                Some(b'#') => self.take(usize::MAX, |byte| !ends_line(byte)),
                first => return first.copied(),
            };
        }
    }

    pub(super) fn eat(&mut self, symbol: u8) -> bool {
        self.peek() == Some(symbol) && self.rest.split_off_first().is_some()
    }

    pub(super) fn expect(&mut self, symbol: u8) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{}`", char::from(symbol)))) }
    }

    /// A name or a number.
    pub(super) fn word(&mut self, what: &str) -> Result<&'a str> {
        // Enough for the exact decimal form of any double.
        const LONGEST: usize = 1100;
        self.peek();
        let word = self.take(LONGEST, |byte| byte.is_ascii_alphanumeric() || b"_+-./".contains(&byte));
        str::from_utf8(word).ok().filter(|word| !word.is_empty()).ok_or_else(|| self.expected(what))
    }

    pub(super) fn is_at_string(&mut self) -> bool {
        matches!(self.peek(), Some(b'"' | b'\''))
    }

    /// Quoted strings that follow each other are one.
    pub(super) fn string(&mut self) -> Result<Vec<u8>> {
        if !self.is_at_string() {
            return Err(self.expected("a quoted string"));
        }
        let mut bytes = Vec::new();
        while self.is_at_string() {
            let quote = self.rest.split_off_first();
            loop {
                let is_open = self.rest.first().is_some_and(|&byte| !ends_line(byte));
                let next = if is_open { self.rest.split_off_first() } else { None };
                match next {
                    None => return Err(self.error("a string has no closing quote")),
                    Some(b'\\') => {
                        self.escape(&mut bytes).ok_or_else(|| self.error("a string has a bad escape"))?;
                    }
                    byte if byte == quote => break,
                    Some(&byte) => bytes.push(byte),
                }
            }
        }
        Ok(bytes)
    }

    fn escape(&mut self, bytes: &mut Vec<u8>) -> Option<()> {
        if self.rest.first()?.is_ascii_digit() {
            bytes.push(self.digits(3, 8)?.try_into().ok()?);
            return Some(());
        }
        match *self.rest.split_off_first()? {
            b'x' | b'X' => bytes.push(self.digits(2, 16)?.try_into().ok()?),
            letter @ (b'u' | b'U') => {
                let character = char::from_u32(self.digits(if letter == b'u' { 4 } else { 8 }, 16)?)?;
                bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            }
            letter => {
                let position = b"abfnrtv\\'\"?".iter().position(|&known| known == letter)?;
                bytes.push(b"\x07\x08\x0c\n\r\t\x0b\\'\"?"[position]);
            }
        }
        Some(())
    }

    fn digits(&mut self, most: usize, radix: u32) -> Option<u32> {
        let digits = self.take(most, |byte| char::from(byte).is_digit(radix));
        u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
    }

    fn take(&mut self, most: usize, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let length = self.rest.iter().take(most).take_while(|&&byte| wanted(byte)).count();
        self.rest.split_off(..length).unwrap_or_default()
    }
}

fn ends_line(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}
