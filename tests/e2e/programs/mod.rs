//! A sandbox as the programs in it expect a machine to be.
