"""The solutions and checks of the exercises, in one module for each lesson."""
