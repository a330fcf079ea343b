"""What each benchmark compares. These modules only start processes, and import nothing heavy."""
