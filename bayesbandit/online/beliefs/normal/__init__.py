"""The conjugate linear belief: its batch solution, its learner, and the scaling of its prior."""
