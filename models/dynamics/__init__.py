"""How ability moves: its prior over time, its trajectory, and changes in it."""
