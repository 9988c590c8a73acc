"""The running service: partitions and their commits, the work behind them, and HTTP."""
