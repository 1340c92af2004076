"""Finding the fewest moves that let a request fit.

A greedy search finds a plan. An exhaustive search improves it or proves it smallest while the problem is
small, and CP-SAT takes over when it is not. All three make their moves in one `SearchSpace`.
"""
