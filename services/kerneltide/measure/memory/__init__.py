"""How much memory PyTorch held over time on each device, and who held it at the peak."""
