//! The cutting of a sandbox's output for a model, for `fuzz/`.

use super::bounded::Excerpt;

/// The text arrives line by line. What is kept is its start and its end, and the rest is counted.
pub fn excerpt(text: &str) {
    const LIMIT: usize = 20;
    let mut excerpt = Excerpt::new(LIMIT);
    text.lines().for_each(|piece| excerpt.push(piece));
    let (whole, shown) = (String::from_iter(text.lines()), excerpt.to_string());
    let [start, note, end] = shown.split('\n').collect::<Vec<_>>()[..] else {
        assert!(shown == whole && whole.len() <= LIMIT);
        return;
    };
    let kept = start.len() + end.len();
    assert!(whole.starts_with(start) && whole.ends_with(end) && kept <= LIMIT);
    assert_eq!(note, format!("[{} bytes left out]", whole.len() - kept));
}
