//! Nothing that cannot be made again is lost unasked.
