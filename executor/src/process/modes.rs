//! Terminal modes by the opcodes of RFC 4254, section 8, and of RFC 8160.

use rustix::termios::{
    InputModes as I, LocalModes as L, OutputModes as O, SpecialCodeIndex as C, Termios,
};

#[rustfmt::skip]
const CHARACTERS: [(u8, C); 14] = [
    (1, C::VINTR), (2, C::VQUIT), (3, C::VERASE), (4, C::VKILL), (5, C::VEOF), (6, C::VEOL),
    (7, C::VEOL2), (8, C::VSTART), (9, C::VSTOP), (10, C::VSUSP), (12, C::VREPRINT),
    (13, C::VWERASE), (14, C::VLNEXT), (18, C::VDISCARD),
];

#[rustfmt::skip]
const INPUT: [(u8, I); 12] = [
    (30, I::IGNPAR), (31, I::PARMRK), (32, I::INPCK), (33, I::ISTRIP), (34, I::INLCR),
    (35, I::IGNCR), (36, I::ICRNL), (38, I::IXON), (39, I::IXANY), (40, I::IXOFF),
    (41, I::IMAXBEL), (42, I::IUTF8),
];

#[rustfmt::skip]
const LOCAL: [(u8, L); 12] = [
    (50, L::ISIG), (51, L::ICANON), (53, L::ECHO), (54, L::ECHOE), (55, L::ECHOK), (56, L::ECHONL),
    (57, L::NOFLSH), (58, L::TOSTOP), (59, L::IEXTEN), (60, L::ECHOCTL), (61, L::ECHOKE),
    (62, L::PENDIN),
];

#[rustfmt::skip]
const OUTPUT: [(u8, O); 5] = [(70, O::OPOST), (72, O::ONLCR), (73, O::OCRNL), (74, O::ONOCR), (75, O::ONLRET)];

/// Modes that mean nothing to a pseudo-terminal, such as speed and parity, are passed over.
pub(super) fn apply(modes: &[(u8, u32)], terminal: &mut Termios) {
    for &(opcode, value) in modes {
        if let Some(character) = find(&CHARACTERS, opcode) {
            // SSH says 255 for no character, and Linux 0.
            terminal.special_codes[character] = u8::try_from(value)
                .ok()
                .filter(|&byte| byte != 255)
                .unwrap_or(0);
        } else if let Some(flag) = find(&INPUT, opcode) {
            terminal.input_modes.set(flag, value != 0);
        } else if let Some(flag) = find(&LOCAL, opcode) {
            terminal.local_modes.set(flag, value != 0);
        } else if let Some(flag) = find(&OUTPUT, opcode) {
            terminal.output_modes.set(flag, value != 0);
        }
    }
}

fn find<T: Copy>(table: &[(u8, T)], opcode: u8) -> Option<T> {
    table
        .iter()
        .find(|(known, _)| *known == opcode)
        .map(|&(_, mode)| mode)
}
