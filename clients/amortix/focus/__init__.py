"""Training that spends its simulations where one data set points: the side that runs the simulator."""
