//! A summary of a text that rules out most patterns without reading them.

/// The pairs of neighbouring ASCII characters in a text, hashed into 256 bits.
///
/// A pattern's sketch has the pairs that every match must have, so it fits within the sketch of each text that it
/// matches. The converse does not hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sketch([u64; 4]);

impl Sketch {
    pub fn of(text: impl AsRef<[u8]>) -> Self {
        let mut sketch = Self::default();
        // Other bytes are left out because a path that is not UTF-8 is matched with those replaced.
        for pair in text.as_ref().array_windows().filter(|[first, second]| (first | second).is_ascii()) {
            let bit = pair[0].wrapping_mul(37).wrapping_add(pair[1]);
            sketch.0[usize::from(bit / 64)] |= 1 << (bit % 64);
        }
        sketch
    }

    /// For a pattern that needs each of `texts`.
    pub fn of_all(texts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        texts.into_iter().map(Self::of).fold(Self::default(), |all, next| all.combine(next, |a, b| a | b))
    }

    /// For a pattern that matches whatever either does.
    pub fn or(self, other: Self) -> Self {
        self.combine(other, |a, b| a & b)
    }

    pub fn is_within(self, other: Self) -> bool {
        self.0.iter().zip(other.0).all(|(ours, theirs)| ours & !theirs == 0)
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|word| with(self.0[word], other.0[word])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sketch_fits_a_text_that_holds_its_pieces_and_few_others() {
        let pieces = Sketch::of_all(["git push ", " --force"]);
        assert!(pieces.is_within(Sketch::of("git push origin --force")));
        assert!(!pieces.is_within(Sketch::of("git push origin main")));
        assert!(Sketch::of("a\u{fffd}b").is_within(Sketch::of(b"a\xffb")));
    }
}
