"""The parts of an audit: where its pictures come from, and the statistics of its rates."""
