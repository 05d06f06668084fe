"""What can happen to a cloud, beside small moves of its points."""
