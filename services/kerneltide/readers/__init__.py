"""Turns profilers' files into captures."""
