"""The strategies that rebalance a training fold."""
