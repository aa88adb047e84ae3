"""Everything that touches CmdStan: the toolchain, builds, the worker, data and draws."""
