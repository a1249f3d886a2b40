"""What any GPU benchmark needs: worker processes, turns on the GPU, and timing."""
