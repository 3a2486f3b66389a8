"""The same networks and recipes in PyTorch, in a stock and a tuned form."""
