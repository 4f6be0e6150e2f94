"""What every other package needs: the back end, blocks, costs, limits, progress and errors."""
